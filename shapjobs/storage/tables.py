"""The columns of the `explanations`, `interactions` and `rejected` tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shapjobs.solvers.credits import Credits

_TEXT = pa.dictionary(pa.int32(), pa.string())
_ATTRIBUTION = pa.struct(
    [
        pa.field("feature", _TEXT, False),
        pa.field("value", pa.float32(), False),
        pa.field("std_error", pa.float32(), False),
    ]
)


@dataclass(frozen=True)
class Labels:
    """What every row of a run says about where it came from."""

    outputs: tuple[str, ...]
    players: tuple[str, ...]
    scale: str
    fill: str
    fill_id: str
    background_size: int
    method: str
    model_id: str
    run_id: str


def explanations(identity: pa.Table, credits: Credits, labels: Labels, layout: str) -> pa.Table:
    """One row for each row of `identity` and each model output."""
    count, outputs = credits.prediction.shape
    rows = count * outputs
    if outputs > 1:
        identity = identity.take(np.repeat(np.arange(count), outputs))
    errors = None if credits.errors is None else credits.errors.reshape(rows, len(labels.players)).astype(np.float32)
    values = credits.values.reshape(rows, len(labels.players)).astype(np.float32, copy=False)
    columns = {
        "output": _cycle(labels.outputs, count),
        "scale": _cycle((labels.scale,), rows),
        "prediction": credits.prediction.ravel(),
        "base_value": credits.base_value.ravel(),
        "fill": _cycle((labels.fill,), rows),
        "fill_id": _cycle((labels.fill_id,), rows),
        "background_size": np.full(rows, labels.background_size, np.int64),
        "method": _cycle((labels.method,), rows),
        "sample_count": np.repeat(credits.sample_count, outputs),
        "std_error": np.zeros(rows, np.float32) if errors is None else errors.max(axis=1),
        "stopped_short": np.repeat(credits.stopped_short, outputs),
        "unmatched_share": pa.nulls(rows, pa.float32())
        if credits.unmatched is None
        else np.repeat(credits.unmatched.astype(np.float32), outputs),
        **(_nested if layout == "nested" else _wide)(values, errors, labels.players),
        "model_id": _cycle((labels.model_id,), rows),
        "run_id": _cycle((labels.run_id,), rows),
    }
    return beside(identity, columns)


def interactions(keys: pa.Table, credits: Credits, labels: Labels, top: int | str) -> pa.Table:
    """For each row and output: every pair in the players' order, or the `top` by size, the largest first."""
    assert credits.pairs is not None
    count, outputs, pairs = credits.pairs.shape
    values = np.ascontiguousarray(credits.pairs.reshape(count * outputs, pairs), np.float32)
    chosen = _strongest(values, min(top, pairs)) if isinstance(top, int) else np.indices(values.shape)[1]
    line, pair = np.repeat(np.arange(len(values)), chosen.shape[1]), chosen.ravel()
    errors = (
        np.zeros(len(pair)) if credits.pair_errors is None else credits.pair_errors.reshape(values.shape)[line, pair]
    )
    first, second = np.triu_indices(len(labels.players), 1)
    columns = {
        "output": _coded(labels.outputs, line % outputs),
        "feature_a": _coded(labels.players, first[pair]),
        "feature_b": _coded(labels.players, second[pair]),
        "value": values[line, pair],
        "std_error": errors.astype(np.float32),
    }
    return beside(keys.take(line // outputs), columns)


def _strongest(values: np.ndarray, count: int) -> np.ndarray:
    """A size's bits and its pair's number make one integer, so that ties fall the same way on every machine."""
    ranks = (np.abs(values).view(np.int32).astype(np.int64) << 32) - np.arange(values.shape[1])
    return np.sort(np.partition(-ranks, count - 1)[:, :count]) & 0xFFFFFFFF


def rejected(keys: pa.Table, problems: Mapping[int, str]) -> pa.Table:
    rows = sorted(problems)
    return beside(keys.take(pa.array(rows, pa.int64())), {"reason": pa.array([problems[r] for r in rows], pa.string())})


def beside(identity: pa.Table, columns: Mapping[str, np.ndarray | pa.Array]) -> pa.Table:
    arrays = [pa.array(column) if isinstance(column, np.ndarray) else column for column in columns.values()]
    return pa.Table.from_arrays([*identity.columns, *arrays], [*identity.column_names, *columns])


@lru_cache(maxsize=16)
def _cycle(names: tuple[str, ...], times: int) -> pa.DictionaryArray:
    return _coded(names, np.tile(np.arange(len(names)), times))


def _coded(names: tuple[str, ...], codes: np.ndarray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(names, pa.string()), safe=False)


def _nested(values: np.ndarray, errors: np.ndarray | None, players: tuple[str, ...]) -> dict[str, pa.Array]:
    fields = [
        _cycle(players, len(values)),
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
