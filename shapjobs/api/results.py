"""Turns the explainer's arrays into the `Explanation` that a caller gets, or into the nightly job's tables."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.api.explanation import Explanation, PlayerInputs, Reason
from shapjobs.api.origins import Loaded
from shapjobs.common.columns import with_computable_types
from shapjobs.errors import JobRefused, listed
from shapjobs.explainer.explained import Explained
from shapjobs.explainer.reasons import RankedReasons, ReasonCodes
from shapjobs.output.store.writer import plain_type
from shapjobs.output.tables.base import Batch, Provenance
from shapjobs.output.tables.columns import renamed
from shapjobs.output.tables.inputs import InputsTable


class _Source:
    """Makes a result's tables and plot inputs when they are needed. It pickles as a `_Made`, without the model."""

    def __init__(self, loaded: Loaded, rows: pa.Table, explained: Explained, index: Any) -> None:
        self._loaded = loaded
        self._rows = rows
        self._explained = explained
        self.labels = index

    def to_arrow(self, name: str) -> pa.Table:
        return table_of(name, self._loaded, self._rows, self._explained)

    def inputs(self) -> PlayerInputs:
        explainer, table = self._loaded.explainer, self._explained.table
        model, players = explainer.model, explainer.fill.players
        first_feature = np.unique(players.of, return_index=True)[1]
        is_alone = np.bincount(players.of) == 1
        columns = [
            table[model.features[feature]] if alone else None
            for feature, alone in zip(first_feature, is_alone, strict=True)
        ]
        rows = model.encoder.encode(table, explainer.fill.rows)
        numbers = np.where(is_alone, rows.values[:, first_feature], np.nan)
        return PlayerInputs(numbers, columns, is_alone & model.encoder.is_categorical(rows)[first_feature])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Made, ({name: self.to_arrow(name) for name in self._loaded.tables}, self.inputs(), self.labels)


class _Made(NamedTuple):
    """Stands in for a `_Source` after pickling, with all of its tables and inputs computed beforehand."""

    tables: dict[str, pa.Table]
    made_inputs: PlayerInputs
    labels: Any

    def to_arrow(self, name: str) -> pa.Table:
        _refuse_unknown_table(name, self.tables)
        return self.tables[name]

    def inputs(self) -> PlayerInputs:
        return self.made_inputs


def _reasons(codes: ReasonCodes, ranked: RankedReasons) -> list[list[Reason]]:
    """Group the ranked reasons into a list for each row."""
    by_row: list[list[Reason]] = [[] for _ in ranked.selected]
    columns = (column.tolist() for column in (ranked.row, ranked.code, ranked.text, ranked.value, ranked.close_call))
    for row, code, text, value, close_call in zip(*columns, strict=True):
        by_row[row].append(Reason(codes.codes[code], codes.texts[text], value, close_call))
    return by_row


def explanation_of(loaded: Loaded, rows: pa.Table, explained: Explained, index: Any) -> Explanation:
    """Wrap an explainer's result. `index` is that of the frame that the caller passed, or None."""
    explainer, attributions = loaded.explainer, explained.attributions
    model = explainer.model
    count = len(explainer.players)

    def shaped(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 1, -1) if len(model.reported_outputs) > 1 else array[:, 0]

    def square(pairs: np.ndarray) -> np.ndarray:
        """Spread (rows, outputs, pairs), in upper-triangle order, into symmetric matrices."""
        matrix = np.zeros((*pairs.shape[:2], count, count), pairs.dtype)
        first, second = np.triu_indices(count, 1)
        matrix[..., first, second] = matrix[..., second, first] = pairs
        return shaped(matrix)

    pairs = None if attributions.pairs is None else square(attributions.pairs)
    pair_errors = None if pairs is None else np.zeros_like(pairs)
    if attributions.pair_errors is not None:
        pair_errors = square(attributions.pair_errors)
    values = shaped(attributions.values)
    return Explanation(
        values=values,
        std_errors=np.zeros(values.shape, np.float32) if attributions.errors is None else shaped(attributions.errors),
        base_values=shaped(attributions.base_value),
        predictions=shaped(attributions.prediction),
        sample_counts=attributions.sample_count,
        stopped_short=attributions.stopped_short,
        unmatched_shares=attributions.unmatched,
        interactions=pairs,
        interaction_std_errors=pair_errors,
        features=explainer.players,
        outputs=model.reported_outputs,
        scale=model.scale.name,
        fill=explainer.fill.spec.kind,
        fill_id=explainer.fill.id,
        background_size=explainer.fill.size,
        method=explainer.solver.method,
        model_id=loaded.model_id,
        reasons=_reasons(explainer.reasons, explained.reasons) if explainer.reasons and explained.reasons else None,
        _source=_Source(loaded, rows, explained, index),
    )


def table_of(name: str, loaded: Loaded, rows: pa.Table, explained: Explained, first: int = 0) -> pa.Table:
    """Return explained rows as the nightly job's table of this name.

    If the rows lack the job's keys, a column `row` counts from `first`.
    """
    _refuse_unknown_table(name, loaded.tables)
    spec = loaded.input
    present = {
        column: output_name for column, output_name in spec.output_columns.items() if column in rows.column_names
    }
    if spec.keys and spec.output_keys.keys() <= present.keys():
        keys, kept = renamed(rows, spec.output_keys), renamed(rows, present)
    else:
        keys = kept = pa.table({"row": np.arange(first, first + len(rows))})
        for column, output_name in present.items():
            kept = kept.append_column(output_name, renamed(rows, {column: output_name})[output_name])
    batch = Batch.of(
        explained,
        Provenance.of(loaded.explainer, loaded.model_id, None),
        keys,
        kept,
        classes=loaded.explainer.written_classes(explained.attributions.prediction),
        features=_features(loaded, rows, explained) if name == InputsTable.name else None,
    )
    table = loaded.tables[name].rows(batch)
    return table.cast(pa.schema([field.with_type(plain_type(field.type)) for field in table.schema]))


def _features(loaded: Loaded, rows: pa.Table, explained: Explained) -> pa.Table:
    """Return the explained rows' input columns, for the table `inputs`."""
    if not len(explained.kept):  # `Explainer.schema` passes an empty table that lacks the features
        return pa.table({})
    return with_computable_types(rows.select(loaded.explainer.whole.features)).take(explained.kept)


def _refuse_unknown_table(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise JobRefused(f"this explainer has no table {name!r}, only {listed(known)}.")
