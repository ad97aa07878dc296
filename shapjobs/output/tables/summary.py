"""Writes the table `summary`, which sums up the attributions and inputs of each output, player and segment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.config.settings import Settings
from shapjobs.monitoring.summary.histograms import BINS, EDGES, SIDE, SIZES
from shapjobs.monitoring.summary.scores import CELL
from shapjobs.monitoring.summary.totals import (
    ABSOLUTE,
    GREATEST,
    LEAST,
    MISSING,
    ROWS,
    SQUARES,
    SUM,
    Summary,
    segment_codes,
)
from shapjobs.output.tables.base import FEW_ROWS, Aggregate, Batch, FinishedRun, Provenance, Remaining
from shapjobs.output.tables.columns import IDS, copy_matching, with_nulls, with_version, without_numbers
from shapjobs.output.tables.rows import value_columns

PIECE_CELLS = 10_000  # The table is built and read about this many lines at a time.
BINS_IN_USE = 80  # A histogram of many rows has about this many bins that are not empty.
SORTED_SEGMENTS = 100
BYTES_A_BIN, BYTES_OF_MOMENTS = 10, 224  # These include the copy that is on its way to the driver.
ZERO_BESIDE_MEAN = 2.0**-12  # A value counts as zero below this share of its player's mean size,
ZERO_BESIDE_LARGEST = 2.0**-36  # or below this share of the largest player's, which is mere rounding.
USUAL_ZERO = 2.0**-24  # Neither limit is ever above this one.
_LINE = [*CELL, "feature"]
_INPUT_STATISTICS = ["null_rate", "constant", "input_min", "input_mean", "input_max"]


@dataclass(frozen=True)
class SummaryTable(Aggregate):
    name = "summary"
    depends_on = ("monitor.segments",)
    segments: Sequence[str]
    cells: int  # outputs times players

    @classmethod
    def for_job(cls, job: Settings, players: Sequence[str], outputs: Sequence[str]) -> Self:
        return cls(job.monitor.segments, len(outputs) * len(players))

    @property
    def input_columns(self) -> dict[str, str]:
        return dict.fromkeys(self.segments, "monitor.segments")

    def check(self, sample: pa.Table) -> None:
        for name in self.segments:
            segment_codes(sample[name], name)

    def memory(self, sample: pa.Table, rows: int) -> int:
        """Estimate the bytes of the histograms.

        If the sample shows only one segment, the file is probably sorted by that column, so SORTED_SEGMENTS are
        assumed.
        """
        counts = [len(segment_codes(sample[name], name)[0]) for name in self.segments]
        segments = [count if count > 1 else SORTED_SEGMENTS for count in counts]
        bins = sum(min(rows, count * BINS_IN_USE) for count in segments)
        return self.cells * (bins * BYTES_A_BIN + sum(segments) * BYTES_OF_MOMENTS)

    def part(self, batch: Batch) -> Summary:
        return Summary.of(batch.attributions.values, batch.inputs, batch.columns.select(self.segments))

    def merge(self, first: Summary, second: Summary) -> Summary:
        return first.absorb(second)

    def to_text(self, part: Summary) -> str:
        return part.to_text()

    def from_text(self, text: str) -> Summary:
        return Summary.from_text(text)

    def rows(self, total: Summary, run: FinishedRun) -> Iterator[pa.Table]:
        return summary_pieces(total, run.provenance, run.player_of, run.is_categorical)

    @classmethod
    def recount(cls, before: pa.Table, remaining: Remaining) -> pa.Table:
        """Compute the lines again after an erasure. Segments that cannot be recomputed get null numbers."""
        unknown = before.filter([name not in remaining.known for name in before["segment_column"].to_pylist()])
        lines = [without_numbers(cls.anonymise(unknown), _LINE)]
        total = None
        for rows in remaining.rows(value_columns([remaining.recipe])):
            part = Summary.of(rows.values()[0], np.zeros((len(rows), 1)), rows.segments)
            total = part if total is None else total.absorb(part)
        return pa.concat_tables([_recounted_lines(total, before, remaining), *lines] if total else lines)

    @classmethod
    def anonymise(cls, table: pa.Table) -> pa.Table:
        """Null the numbers that could tell of a single row: the inputs' extremes, and the means of few rows."""
        table = with_nulls(super().anonymise(table), ["input_min", "input_max"])
        return with_nulls(table, ["input_mean"], table["rows"].to_numpy() < FEW_ROWS)


def _recounted_lines(total: Summary, before: pa.Table, remaining: Remaining) -> pa.Table:
    """Return the lines for the rows that remain after an erasure.

    If the input rows are gone, the input statistics are copied for segments whose row count is unchanged, and are null
    for the others.
    """
    recipe, inputs = remaining.recipe, remaining.inputs
    player_of = np.repeat(np.arange(len(recipe.players)), [len(features) for features in recipe.players.values()])
    has_inputs = inputs is not None and set(total.segments) <= set(inputs.segments)
    moments = np.zeros((len(total.segments), len(player_of), GREATEST + 1))
    if inputs and has_inputs:
        index_of_segment = {segment: index for index, segment in enumerate(inputs.segments)}
        moments = inputs.inputs[[index_of_segment[segment] for segment in total.segments]]
    labels = {"scale": "", "fill": "", "background_size": 0, "method": ""} | before.select(IDS)[:1].to_pylist()[0]
    provenance = Provenance(tuple(recipe.outputs), tuple(recipe.players), **labels)
    has_no_range = before["input_min"][: len(recipe.players)].is_null().to_numpy()
    pieces = summary_pieces(replace(total, inputs=moments), provenance, player_of, has_no_range[player_of])
    counted = with_version(pa.concat_tables(pieces), recipe.version)
    return counted if has_inputs else copy_matching(counted, before, [*_LINE, "rows"], _INPUT_STATISTICS)


def summary_pieces(
    summary: Summary, provenance: Provenance, player_of: np.ndarray, is_categorical: np.ndarray
) -> Iterator[pa.Table]:
    """Yield the lines for all segments together, and then those of a few segments at a time.

    `player_of[i]` is the player of feature i, and `is_categorical[i]` says whether its numbers stand for categories.
    """
    order = sorted(range(1, len(summary.segments)), key=lambda i: [text or "" for text in summary.segments[i]])
    step = max(PIECE_CELLS // summary.values.shape[1], 1)
    for chosen in ([0], *(order[i : i + step] for i in range(0, len(order), step))):
        yield _lines_of_segments(summary, chosen, provenance, player_of, is_categorical)


def read_overall(file: pq.ParquetFile, columns: Sequence[str] | None = None) -> pa.Table:
    """Read the lines for all segments together, without the far larger rest."""
    batches = []
    for batch in file.iter_batches(PIECE_CELLS, columns=columns, use_threads=False):
        batches.append(batch.filter(batch["segment_column"].is_null()))
        if len(batches[-1]) < len(batch):
            break
    return pa.Table.from_batches(batches) if batches else file.read(columns)


def _lines_of_segments(
    summary: Summary, chosen: list[int], provenance: Provenance, player_of: np.ndarray, is_categorical: np.ndarray
) -> pa.Table:
    """Return a line for each output and player of the `chosen` segments, which index `summary.segments`."""
    shape = len(chosen), len(provenance.outputs), len(provenance.players)
    segment, output, player = np.indices(shape).reshape(3, -1)
    names, values = (pa.array(texts, pa.string()) for texts in zip(*(summary.segments[i] for i in chosen), strict=True))
    moments = summary.values[chosen].reshape(-1, GREATEST + 1).T
    rows = np.maximum(moments[ROWS], 1)
    mean = moments[SUM] / rows
    mean_abs = moments[ABSOLUTE] / rows
    inputs = _input_statistics(summary.inputs[chosen], player_of, is_categorical)
    columns = {
        "output": pa.array(provenance.outputs).take(output),
        "segment_column": names.take(segment),
        "segment": values.take(segment),
        "feature": pa.array(provenance.players).take(player),
        "rows": moments[ROWS].astype(np.int64),
        "mean": mean,
        "mean_abs": mean_abs,
        "std": np.sqrt(np.maximum(moments[SQUARES] / rows - mean**2, 0)),
        "rank": np.argsort(-mean_abs.reshape(shape), kind="stable").argsort().ravel() + 1,
        **{name: pa.array(array[segment, player], from_pandas=True) for name, array in inputs.items()},
        "histogram": _histograms(summary, chosen, len(provenance.outputs)),
        **{name: pa.repeat(getattr(provenance, name), len(segment)) for name in IDS},
    }
    return pa.table(columns).filter(moments[ROWS] > 0)


def _input_statistics(moments: np.ndarray, player_of: np.ndarray, is_categorical: np.ndarray) -> dict[str, np.ndarray]:
    """Return the statistics of each player's inputs as (segments, players), from (segments, features, moments).

    A player has a minimum, a mean and a maximum only if it is a single numeric feature.
    """
    moments = np.moveaxis(moments, -1, 0)
    sizes = np.bincount(player_of)
    order = np.argsort(player_of, kind="stable")
    starts = np.cumsum(sizes) - sizes
    present = moments[ROWS] - moments[MISSING]
    has_range = ~is_categorical & (sizes[player_of] == 1) & (present > 0)
    numbers = {"min": moments[LEAST], "mean": moments[SUM] / np.maximum(present, 1), "max": moments[GREATEST]}
    first_feature = order[starts]  # of each player
    missing = moments[MISSING] / np.maximum(moments[ROWS], 1)
    varies = moments[LEAST] < moments[GREATEST]
    return {
        "null_rate": np.add.reduceat(missing[:, order], starts, axis=1) / sizes,
        "constant": ~np.logical_or.reduceat(varies[:, order], starts, axis=1),
        **{f"input_{name}": np.where(has_range, array, np.nan)[:, first_feature] for name, array in numbers.items()},
    }


def _histograms(summary: Summary, chosen: list[int], outputs: int) -> pa.Array:
    """Return a list of (low, high, count) for each line of the chosen segments, with the bins near zero merged."""
    cells = summary.values.shape[1]
    zero_widths = np.tile(_zero_bin_widths(summary.values[0], outputs), len(chosen))
    histograms = summary.tallies.histograms((np.array(chosen)[:, None] * cells + np.arange(cells)).ravel()).coarsened(
        zero_widths
    )
    histogram, bin_number = np.divmod(histograms.keys, BINS)
    merged_bins = np.where(bin_number == SIDE, zero_widths[histogram], 0)
    bins = [EDGES[bin_number - merged_bins], EDGES[bin_number + merged_bins + 1], histograms.counts]
    offsets = np.searchsorted(histogram, np.arange(len(zero_widths) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(bins, ["low", "high", "count"]))


def _zero_bin_widths(moments: np.ndarray, outputs: int) -> np.ndarray:
    """Return, for each output and player, how many bins on either side of zero are merged into the zero bin."""
    sizes = (moments[:, ABSOLUTE] / np.maximum(moments[:, ROWS], 1)).reshape(outputs, -1)
    largest = sizes.max(axis=1, keepdims=True)
    reach = np.maximum(np.where(sizes > 0, sizes, largest) * ZERO_BESIDE_MEAN, largest * ZERO_BESIDE_LARGEST)
    return np.searchsorted(SIZES, np.minimum(reach, USUAL_ZERO).ravel())
