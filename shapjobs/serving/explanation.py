"""What explaining some rows gives."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.explainer.explained import Explained
from shapjobs.explainer.reasons import RankedReasons, ReasonCodes
from shapjobs.serving.arrow import table_of
from shapjobs.serving.origins import Loaded


class Reason(NamedTuple):
    """One thing that counts against a row."""

    code: str  # from `reasons.codes`, or else the feature's name
    text: str  # what a letter says
    value: float  # in the job's unit
    close_call: bool  # whether its place is within the sampling error


class _Source:
    """What a result's tables and plots are made from, when they are asked for. A pickle has them made already."""

    def __init__(self, loaded: Loaded, rows: pa.Table, explained: Explained) -> None:
        self._loaded = loaded
        self._rows = rows
        self._explained = explained

    def to_arrow(self, name: str) -> pa.Table:
        return table_of(name, self._loaded, self._rows, self._explained)

    def inputs(self) -> tuple[np.ndarray, pa.Table]:
        """By player, as numbers and as they were given. A group has no one value to show."""
        explainer, table = self._loaded.explainer, self._explained.table
        model, players = explainer.model, explainer.fill.players
        column = np.unique(players.of, return_index=True)[1]
        alone = np.bincount(players.of) == 1
        shown = [
            table[model.features[i]] if one else pa.repeat("", len(table)) for i, one in zip(column, alone, strict=True)
        ]
        numbers = model.encoder.encode(table, explainer.fill.rows).values[:, column]
        return np.where(alone, numbers, np.nan), pa.table(shown, explainer.players)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Made, ({name: self.to_arrow(name) for name in self._loaded.tables}, self.inputs())


class _Made(NamedTuple):
    tables: dict[str, pa.Table]
    made_inputs: tuple[np.ndarray, pa.Table]

    def to_arrow(self, name: str) -> pa.Table:
        return self.tables[name]

    def inputs(self) -> tuple[np.ndarray, pa.Table]:
        return self.made_inputs


@dataclass(frozen=True)
class Explanation:
    """The attributions of some rows.

    Shapes are shap's: (rows, features), with one more axis last if the model has several outputs.
    """

    values: np.ndarray  # the Shapley values
    std_errors: np.ndarray  # their standard errors, which are 0 where they are exact
    base_values: np.ndarray  # for each row. With the row's values, it adds up to the prediction
    predictions: np.ndarray  # from the model's own library
    sample_counts: np.ndarray  # for each row
    stopped_short: np.ndarray  # whether a row's samples ran out before it reached its target
    unmatched_shares: np.ndarray | None  # of the coalitions for which the estimator `matching` found no row
    interactions: np.ndarray | None  # (rows, features, features): symmetric, each cell the pair's whole effect
    interaction_std_errors: np.ndarray | None  # in the same shape
    features: tuple[str, ...]  # the players: features and groups
    outputs: tuple[str, ...]  # the classes or targets
    scale: str  # the unit of the values, such as raw or probability
    fill: str  # its kind
    fill_id: str  # values can be compared only where this agrees
    background_size: int  # in rows
    method: str  # tree, additive, exact or sampled
    model_id: str | None  # None for a model that has no file
    reasons: list[list[Reason]] | None  # for each row, the worst first. None without a `reasons` section
    _tables: _Source | _Made = field(repr=False)

    def to_arrow(self, table: str = "explanations") -> pa.Table:
        """Return these rows as the nightly table `explanations`, `reasons` or `interactions` would have them.

        It has the job's keys where the rows have them. Otherwise a column `row` gives each row's position.
        """
        return self._tables.to_arrow(table)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's plots. Needs shap to be installed."""
        import shap

        numbers, inputs = self._tables.inputs()
        return shap.Explanation(
            values=self.values.astype(np.float64),
            base_values=self.base_values,
            data=numbers,
            display_data=inputs.to_pandas().astype(object).to_numpy(),
            feature_names=list(self.features),
            output_names=list(self.outputs) if len(self.outputs) > 1 else None,
        )


def _reasons(codes: ReasonCodes, ranked: RankedReasons) -> list[list[Reason]]:
    by_row: list[list[Reason]] = [[] for _ in ranked.selected]
    columns = (each.tolist() for each in (ranked.row, ranked.code, ranked.text, ranked.value, ranked.close_call))
    for row, code, text, value, close_call in zip(*columns, strict=True):
        by_row[row].append(Reason(codes.codes[code], codes.texts[text], value, close_call))
    return by_row


def explanation_of(loaded: Loaded, rows: pa.Table, explained: Explained) -> Explanation:
    explainer, attributions = loaded.explainer, explained.attributions
    model = explainer.model
    count = len(explainer.players)

    def shaped(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 1, -1) if len(model.reported) > 1 else array[:, 0]

    def square(pairs: np.ndarray) -> np.ndarray:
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
        outputs=model.reported,
        scale=model.scale.name,
        fill=explainer.fill.spec.kind,
        fill_id=explainer.fill.id,
        background_size=explainer.fill.size,
        method=explainer.solver.method,
        model_id=loaded.model_id,
        reasons=_reasons(explainer.reasons, explained.reasons) if explainer.reasons and explained.reasons else None,
        _tables=_Source(loaded, rows, explained),
    )
