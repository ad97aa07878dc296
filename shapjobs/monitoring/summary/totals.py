"""Computes what a batch adds to the `summary` table. Summaries add up, so the rows are never read again."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import decoded, packed, unpacked
from shapjobs.common.jit import kernel
from shapjobs.errors import JobRefused
from shapjobs.monitoring.summary.tallies import Tallies

MAX_SEGMENTS = 500  # the most distinct values that one segment column may have in a day

# These index the last axis of the moments. Those before LEAST are merged by adding.
ROWS, SUM, ABSOLUTE, SQUARES, MISSING, LEAST, GREATEST = range(7)

Segment = tuple[str | None, str | None]  # a column and its value; (None, None) stands for all rows


@dataclass(frozen=True)
class Summary:
    """Holds the moments and histograms of some rows' attributions and inputs, for each segment."""

    segments: list[Segment]
    values: np.ndarray  # (segments, outputs * players, moments)
    inputs: np.ndarray  # (segments, features, moments)
    tallies: Tallies  # one for each segment, output and player

    @classmethod
    def of(cls, values: np.ndarray, inputs: np.ndarray, columns: pa.Table) -> "Summary":
        """Summarise attributions (rows, outputs, players) and inputs (rows, features), overall and for each segment.

        `columns` holds the rows' segment columns.
        """
        segments = [(None, None)]
        members = [np.arange(len(values))]
        sizes = [np.array([len(values)])]
        for name in columns.column_names:
            labels, codes = segment_codes(columns[name], name)
            segments += [(name, label) for label in labels]  # type: ignore[misc]
            members.append(np.argsort(codes, kind="stable"))
            sizes.append(np.bincount(codes, minlength=len(labels)))
        # The rows of segment s are row_indices[starts[s] : starts[s + 1]].
        row_indices = np.concatenate(members).astype(np.uint32)
        starts = np.r_[0, np.cumsum(np.concatenate(sizes))]
        cells = np.ascontiguousarray(values.reshape(len(values), values.shape[1] * values.shape[2]).T, np.float32)
        features = np.ascontiguousarray(inputs.T)
        tallies = Tallies.of(cells, row_indices, starts)
        return cls(
            list(segments), _moments(cells, row_indices, starts), _moments(features, row_indices, starts), tallies
        )

    def absorb(self, other: "Summary") -> "Summary":
        """Return the sum of both summaries. It is made in their memory, so neither may be used again."""
        if len(self.segments) == 1 and not self.tallies.bins.size:  # no rows, as every day begins
            return other
        index_of_segment = {segment: i for i, segment in enumerate(dict.fromkeys([*self.segments, *other.segments]))}
        _check_counts(list(index_of_segment))
        targets = np.array([index_of_segment[segment] for segment in other.segments])
        cells = self.values.shape[1]
        values = _merge_moments(self.values, other.values, targets)
        inputs = _merge_moments(self.inputs, other.inputs, targets)
        other_histogram = np.full((len(index_of_segment), cells), -1)
        other_histogram[targets] = np.arange(len(targets) * cells).reshape(-1, cells)  # -1 where it has none
        tallies = self.tallies.absorb(other.tallies, other_histogram.ravel(), int(values[0, 0, ROWS]))
        return Summary(list(index_of_segment), values, inputs, tallies)

    def to_text(self) -> str:
        arrays = [*zip(*self.segments, strict=True), self.values.ravel(), self.inputs.ravel()]
        arrays += [self.tallies.starts, self.tallies.bins, self.tallies.counts]
        columns = [pa.LargeListArray.from_arrays([0, len(array)], pa.array(array)) for array in arrays]
        return base64.b64encode(packed(pa.table(columns, list("abcdefg")))).decode()

    @classmethod
    def from_text(cls, text: str) -> "Summary":
        names, labels, *arrays = (column[0].values for column in unpacked(base64.b64decode(text)).columns)
        # Writable, as they are when first made, so that each kernel is compiled once.
        values, inputs, *tallies = (array.to_numpy(zero_copy_only=False, writable=True) for array in arrays)
        segments = list(zip(names.to_pylist(), labels.to_pylist(), strict=True))
        shape = (len(names), -1, GREATEST + 1)
        return cls(segments, values.reshape(shape), inputs.reshape(shape), Tallies(*tallies))


def segment_codes(column: pa.ChunkedArray, name: str) -> tuple[list[str | None], np.ndarray]:
    """Return a column's distinct values as text, and each row's index among them."""
    try:
        encoded = decoded(column).combine_chunks().dictionary_encode(null_encoding="encode")
        _check_count(name, len(encoded.dictionary))
        return encoded.dictionary.cast(pa.string()).to_pylist(), encoded.indices.to_numpy().astype(np.uint16)
    except pa.ArrowException:
        raise JobRefused(f"monitor.segments: column {name!r} holds {column.type}, which names no segment.") from None


def _check_counts(segments: Sequence[Segment]) -> None:
    names = [name for name, _ in segments]
    for name in set(names):
        _check_count(name, names.count(name))


def _check_count(name: str | None, count: int) -> None:
    if count > MAX_SEGMENTS:
        raise JobRefused(f"monitor.segments: column {name!r} has more than {MAX_SEGMENTS} values. Use a coarser one.")


def _merge_moments(held: np.ndarray, other: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Add the `other` moments to the `held` ones, at the segments `targets`. The array grows for new segments."""
    merged = held
    added = targets.max() + 1 - len(held)
    if added > 0:
        empty = np.zeros((added, *held.shape[1:]))
        empty[..., LEAST], empty[..., GREATEST] = np.inf, -np.inf
        merged = np.concatenate([held, empty])
    merged[targets, :, :LEAST] += other[..., :LEAST]
    merged[targets, :, LEAST] = np.minimum(merged[targets, :, LEAST], other[..., LEAST])
    merged[targets, :, GREATEST] = np.maximum(merged[targets, :, GREATEST], other[..., GREATEST])
    return merged


@kernel
def _moments(columns: np.ndarray, row_indices: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the moments of `columns`, which is (columns, rows), as (segments, columns, moments). NaN is missing."""
    out = np.empty((len(starts) - 1, len(columns), GREATEST + 1))
    for column in range(len(columns)):
        for segment in range(len(out)):
            total = 0.0
            absolute = 0.0
            squares = 0.0
            missing = 0
            least = np.inf
            greatest = -np.inf
            for row in row_indices[starts[segment] : starts[segment + 1]]:
                x = float(np.float64(columns[column, row]))
                least = x if x < least else least
                greatest = x if x > greatest else greatest
                missing += 1 if x != x else 0
                x = x if x == x else 0.0
                total = total + x
                absolute = absolute + abs(x)
                squares = squares + x * x
            moments = out[segment, column]
            moments[ROWS], moments[MISSING] = starts[segment + 1] - starts[segment], missing
            moments[SUM], moments[ABSOLUTE], moments[SQUARES] = total, absolute, squares
            moments[LEAST], moments[GREATEST] = least, greatest
    return out
