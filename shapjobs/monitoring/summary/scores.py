"""Sums up a batch's predictions for the `scores` table, in narrow bins from which quantiles follow."""

import numpy as np
import pyarrow as pa

from shapjobs.monitoring.summary.totals import segment_codes

DROPPED_BITS = 13  # A bin is a float32 without this many low bits, so it is a thousandth of its value wide.
COMPACTED_LINES = 200_000  # A table of sums may grow to this length before its equal bins are merged.
PERCENTILES = np.arange(1, 100)

CELL = ["segment_column", "segment", "output"]
_SUMS = ["rows", "total", "squares", "bases", "base_squares", "selected"]


def bin_scores(prediction: np.ndarray, base: np.ndarray, selected: np.ndarray | None, segments: pa.Table) -> pa.Table:
    """Sum a batch's predictions and base values, both (rows, outputs), for each segment, output and narrow bin."""
    groupings: list[tuple[str | None, list[str | None], np.ndarray]] = [(None, [None], np.zeros(len(base), np.int64))]
    groupings += [(name, *segment_codes(segments[name], name)) for name in segments.column_names]
    with np.errstate(over="ignore"):
        bins = prediction.astype(np.float32).view(np.uint32) >> DROPPED_BITS
    chosen = np.zeros(len(base)) if selected is None else selected.astype(float)
    pieces = []
    for name, values, codes in groupings:
        for output, (scores, bases) in enumerate(zip(prediction.T, base.T, strict=True)):
            keys, bin_of_row = np.unique(codes.astype(np.int64) << 32 | bins[:, output], return_inverse=True)
            amounts = np.ones(len(scores)), scores, scores**2, bases, bases**2, chosen
            cell = pa.repeat(pa.scalar(name, pa.string()), len(keys)), pa.array(values, pa.string()).take(keys >> 32)
            sums = (np.bincount(bin_of_row, amount, len(keys)).astype(float) for amount in amounts)
            columns = [*cell, np.full(len(keys), output), keys & 0xFFFFFFFF, *sums]
            pieces.append(pa.table(columns, [*CELL, "bin", *_SUMS]))
    return pa.concat_tables(pieces)


def bin_starts(scores: np.ndarray) -> np.ndarray:
    """Round scores towards zero, to the ends of their bins."""
    with np.errstate(over="ignore"):
        return (scores.astype(np.float32).view(np.uint32) >> DROPPED_BITS << DROPPED_BITS).view(np.float32)


def added(first: pa.Table, second: pa.Table) -> pa.Table:
    """Add up two results of `bin_scores`. Equal bins are merged only once the table has grown long."""
    both = pa.concat_tables([first, second])
    return _merge_equal_bins(both) if len(both) > max(COMPACTED_LINES, 4 * len(second)) else both


def _merge_equal_bins(table: pa.Table) -> pa.Table:
    sums = table.group_by([*CELL, "bin"], use_threads=False).aggregate([(name, "sum") for name in _SUMS])
    return sums.select([*CELL, "bin", *(f"{name}_sum" for name in _SUMS)]).rename_columns(table.column_names)


def statistics(table: pa.Table) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Return the cells of a `bin_scores` table, and the statistics of each.

    A cell is a segment and an output, and those for all rows together come first. `percentiles` is (cells, 99), and
    each percentile is the mean of the bin that it falls in.
    """
    table = _merge_equal_bins(table)  # so that percentiles do not depend on how the rows were divided
    table = table.append_column("mean", pa.array(table["total"].to_numpy() / table["rows"].to_numpy()))
    table = table.append_column("is_segment", table["segment_column"].is_valid())
    table = table.sort_by([(name, "ascending") for name in ("is_segment", *CELL, "mean")]).combine_chunks()
    codes = [_dictionary_codes(table[name]) for name in CELL]
    starts = np.flatnonzero(np.any(np.diff(codes, prepend=-1), axis=0))
    rows, total, squares, bases, base_squares, selected = (np.add.reduceat(table[n].to_numpy(), starts) for n in _SUMS)
    running = np.cumsum(table["rows"].to_numpy())
    ranks = (np.cumsum(rows) - rows)[:, None] + np.ceil(rows[:, None] * PERCENTILES / 100)
    return table.select(CELL).take(starts), {
        "rows": rows.astype(np.int64),
        "mean": total / rows,
        "std": _std(total, squares, rows),
        "percentiles": table["mean"].to_numpy()[np.searchsorted(running, ranks)],
        "selected_share": selected / rows,
        "base_value": bases / rows,
        "base_value_std": _std(bases, base_squares, rows),
    }


def _dictionary_codes(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()


def _std(total: np.ndarray, squares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    variance = squares / rows - (total / rows) ** 2
    return np.sqrt(np.where(variance > 1e-13 * squares / rows, variance, 0))  # less is the rounding of the sums
