"""Explained rows as the night's tables."""

import numpy as np
import pyarrow as pa

from shapjobs.api.origins import Loaded
from shapjobs.common.columns import unwrapped
from shapjobs.errors import JobRefused, listed
from shapjobs.explainer.explained import Explained
from shapjobs.output.store.writer import plain_type
from shapjobs.output.tables.base import Batch, Provenance
from shapjobs.output.tables.columns import renamed
from shapjobs.output.tables.inputs import Inputs


def table_of(name: str, loaded: Loaded, rows: pa.Table, explained: Explained, first: int = 0) -> pa.Table:
    """Without the job's keys, a column `row` counts from `first`."""
    if name not in loaded.tables:
        raise JobRefused(f"this explainer has no table {name!r}, only {listed(loaded.tables)}.")
    spec = loaded.input
    present = {own: shown for own, shown in spec.output_columns.items() if own in rows.column_names}
    if spec.keys and spec.output_keys.keys() <= present.keys():
        keys, kept = renamed(rows, spec.output_keys), renamed(rows, present)
    else:
        keys = kept = pa.table({"row": np.arange(first, first + len(rows))})
        for own, shown in present.items():
            kept = kept.append_column(shown, renamed(rows, {own: shown})[shown])
    rejected = sorted(explained.problems)
    batch = Batch(
        provenance=Provenance.of(loaded.explainer, loaded.model_id, None),
        keys=keys.take(explained.kept) if rejected else keys,
        kept=kept.take(explained.kept) if rejected else kept,
        columns=pa.table({}),
        inputs=explained.inputs,
        attributions=explained.attributions,
        reasons=explained.reasons,
        rejected_keys=keys.take(pa.array(rejected, pa.int64())),
        rejections=[explained.problems[row] for row in rejected],
        classes=loaded.explainer.written_classes(explained.attributions.prediction),
        features=_features(loaded, rows, explained) if name == Inputs.name else None,
    )
    table = loaded.tables[name].rows(batch)
    return table.cast(pa.schema([field.with_type(plain_type(field.type)) for field in table.schema]))


def _features(loaded: Loaded, rows: pa.Table, explained: Explained) -> pa.Table:
    if not len(explained.kept):  # the rows that only show a schema have no features
        return pa.table({})
    return unwrapped(rows.select(loaded.explainer.whole.features)).take(explained.kept)
