"""The columns of the `summary` table."""

import numpy as np
import pyarrow as pa

from shapjobs.monitoring.histograms import BINS, EDGES
from shapjobs.monitoring.summary import ABSOLUTE, GAPS, GREATEST, LEAST, ROWS, SQUARES, SUM, Summary
from shapjobs.storage.tables import Labels


def summary_table(summary: Summary, labels: Labels, player_of: np.ndarray, coded: np.ndarray) -> pa.Table:
    """`player_of` and `coded` say of each feature whose it is, and whether its numbers stand for categories."""
    shape = len(summary.segments), len(labels.outputs), len(labels.players)
    segment, output, player = np.indices(shape).reshape(3, -1)
    names, values = (pa.array(texts, pa.string()) for texts in zip(*summary.segments, strict=True))
    moments = summary.values.reshape(-1, GREATEST + 1).T
    rows = np.maximum(moments[ROWS], 1)
    mean, mean_abs = moments[SUM] / rows, moments[ABSOLUTE] / rows
    inputs = _inputs(summary.inputs, player_of, coded)
    columns = {
        "output": pa.array(labels.outputs).take(output),
        "segment_column": names.take(segment),
        "segment": values.take(segment),
        "feature": pa.array(labels.players).take(player),
        "rows": moments[ROWS].astype(np.int64),
        "mean": mean,
        "mean_abs": mean_abs,
        "std": np.sqrt(np.maximum(moments[SQUARES] / rows - mean**2, 0)),
        "rank": np.argsort(-mean_abs.reshape(shape), kind="stable").argsort().ravel() + 1,
        **{name: pa.array(array[segment, player], from_pandas=True) for name, array in inputs.items()},
        "histogram": _histograms(summary, len(segment)),
        **{name: pa.repeat(getattr(labels, name), len(segment)) for name in ("fill_id", "model_id", "run_id")},
    }
    order = sorted(range(shape[0]), key=lambda i: [text or "" for text in summary.segments[i]])
    chosen = np.arange(len(segment)).reshape(shape)[order].ravel()
    return pa.table(columns).take(chosen[moments[ROWS, chosen] > 0])


def _inputs(moments: np.ndarray, player_of: np.ndarray, coded: np.ndarray) -> dict[str, np.ndarray]:
    """Each of shape (segments, players). Only a player that is one numeric column has a range."""
    moments, sizes = np.moveaxis(moments, -1, 0), np.bincount(player_of)
    order, starts = np.argsort(player_of, kind="stable"), np.cumsum(sizes) - sizes
    present = moments[ROWS] - moments[GAPS]
    ranged = np.where(~coded & (sizes[player_of] == 1) & (present > 0), 1, np.nan)
    gaps, varies = moments[GAPS] / np.maximum(moments[ROWS], 1), moments[LEAST] < moments[GREATEST]
    return {
        "null_rate": np.add.reduceat(gaps[:, order], starts, axis=1) / sizes,
        "constant": ~np.logical_or.reduceat(varies[:, order], starts, axis=1),
        "input_min": (moments[LEAST] * ranged)[:, order[starts]],
        "input_mean": (moments[SUM] / np.maximum(present, 1) * ranged)[:, order[starts]],
        "input_max": (moments[GREATEST] * ranged)[:, order[starts]],
    }


def _histograms(summary: Summary, count: int) -> pa.Array:
    histogram, number = np.divmod(summary.histograms.keys, BINS)
    bins = [EDGES[number], EDGES[number + 1], summary.histograms.counts]
    offsets = np.searchsorted(histogram, np.arange(count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(bins, ["low", "high", "count"]))
