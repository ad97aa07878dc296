"""Writes the table `explanations`: a line for each input row and model output, or for its likeliest classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from shapjobs.config.settings import Settings
from shapjobs.output.tables.base import Batch, RowTable
from shapjobs.output.tables.columns import append_columns, cycle

_TEXT = pa.dictionary(pa.int32(), pa.string())
_ATTRIBUTION = pa.struct(
    [
        pa.field("feature", _TEXT, False),
        pa.field("value", pa.float32(), False),
        pa.field("std_error", pa.float32(), False),
    ]
)


@dataclass(frozen=True)
class Explanations(RowTable):
    name = "explanations"
    layout: str

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self:
        return cls(job.output.layout)

    def rows(self, batch: Batch) -> pa.Table:
        identity = batch.identity
        attributions = batch.attributions
        provenance = batch.provenance
        count, lines_per_row = len(attributions.prediction), batch.lines_per_row
        line_count = count * lines_per_row
        if lines_per_row > 1:
            identity = identity.take(np.repeat(np.arange(count), lines_per_row))
        errors = None if attributions.errors is None else batch.lines(attributions.errors).astype(np.float32)
        values = batch.lines(attributions.values).astype(np.float32, copy=False)
        columns = {
            "output": batch.outputs,
            "scale": cycle((provenance.scale,), line_count),
            "prediction": batch.lines(attributions.prediction),
            "base_value": batch.lines(attributions.base_value),
            "fill": cycle((provenance.fill,), line_count),
            "fill_id": cycle((provenance.fill_id,), line_count),
            "background_size": np.full(line_count, provenance.background_size, np.int64),
            "method": cycle((provenance.method,), line_count),
            "sample_count": np.repeat(attributions.sample_count, lines_per_row),
            "std_error": np.zeros(line_count, np.float32) if errors is None else errors.max(axis=1),
            "stopped_short": np.repeat(attributions.stopped_short, lines_per_row),
            "unmatched_share": pa.nulls(line_count, pa.float32())
            if attributions.unmatched is None
            else np.repeat(attributions.unmatched.astype(np.float32), lines_per_row),
            **(_nested if self.layout == "nested" else _wide)(values, errors, provenance.players),
            "model_id": cycle((provenance.model_id,), line_count),
            "run_id": cycle((provenance.run_id,), line_count),
        }
        return append_columns(identity, columns)


def _nested(values: np.ndarray, errors: np.ndarray | None, players: tuple[str, ...]) -> dict[str, pa.Array]:
    fields = [
        cycle(players, len(values)),
        values.ravel(),
        np.zeros(values.size, np.float32) if errors is None else errors.ravel(),
    ]
    offsets = np.arange(len(values) + 1, dtype=np.int32) * len(players)
    structs = pa.StructArray.from_arrays(fields, fields=list(_ATTRIBUTION))
    return {
        "attributions": pa.ListArray.from_arrays(offsets, structs, pa.list_(pa.field("element", _ATTRIBUTION, False)))
    }


def _wide(values: np.ndarray, errors: np.ndarray | None, players: Sequence[str]) -> dict[str, np.ndarray]:
    exact = np.zeros(len(values), np.float32)
    columns = {f"shap_{name}": values[:, i] for i, name in enumerate(players)}
    return columns | {f"std_error_{name}": exact if errors is None else errors[:, i] for i, name in enumerate(players)}
