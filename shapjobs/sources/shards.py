"""Cuts a data set into shards of about equal size."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from shapjobs.sources.dataset import InputFile


@dataclass(frozen=True)
class Piece:
    """Identifies a range of rows in one file."""

    file: int  # an index into the data set's files
    start: int
    stop: int


Shard = tuple[Piece, ...]


def cut_shards(files: Sequence[InputFile], shard_rows: int) -> list[Shard]:
    """Cut shards of at most `shard_rows` rows. Large row groups are divided, and small ones and small files bundled."""
    shards: list[list[Piece]] = []
    room = 0
    for piece, rows in _pieces(files, shard_rows):
        if rows > room or not shards:
            shards.append([])
            room = shard_rows
        room -= rows
        _extend(shards[-1], piece)
    return [tuple(shard) for shard in shards]


def cut_evenly(files: Sequence[InputFile], count: int) -> list[Shard]:
    """Cut at most `count` shards of nearly equal size.

    A cut moves to the edge of a row group if that is within a tenth of a shard. Edges and cuts count wanted rows only,
    and are scaled to positions in the file at the end.
    """
    parts = [(file_index, *part) for file_index, file in enumerate(files) for part in file.parts if part[2]]
    edges = list(accumulate((rows for *_, rows in parts), initial=0))
    ideal = (edges[-1] * number // count for number in range(count + 1))
    cuts = sorted({_nearest_edge(edges, row, edges[-1] // count // 10) for row in ideal})
    shards = []
    for first, last in pairwise(cuts):
        shard: list[Piece] = []
        for part_index in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
            file_index, start, stop, rows = parts[part_index]
            wanted_range = max(first - edges[part_index], 0), min(last - edges[part_index], rows)
            _extend(shard, Piece(file_index, *(start + (stop - start) * row // rows for row in wanted_range)))
        shards.append(tuple(shard))
    return shards


def _nearest_edge(edges: list[int], row: int, within: int) -> int:
    index = bisect_left(edges, row)
    nearest = min(edges[max(index - 1, 0) : index + 1], key=lambda edge: abs(edge - row))
    return nearest if abs(nearest - row) <= within else row


def _extend(shard: list[Piece], piece: Piece) -> None:
    """Add a piece, and join it to the last one if it goes on from there."""
    if shard and (shard[-1].file, shard[-1].stop) == (piece.file, piece.start):
        piece = Piece(piece.file, shard.pop().start, piece.stop)
    shard.append(piece)


def spread_pieces(files: Sequence[InputFile], stretch_rows: int = sys.maxsize, stretches: int = 1) -> list[Piece]:
    """Return the pieces of at most `stretches` runs of up to `stretch_rows` rows, spread evenly over the files.

    With the defaults, the pieces cover every row.
    """
    shards = cut_shards(files, stretch_rows)
    step = max(math.ceil(len(shards) / stretches), 1)
    return [piece for shard in shards[::step] for piece in shard]


def _pieces(files: Sequence[InputFile], most: int) -> Iterator[tuple[Piece, int]]:
    """Yield pieces of at most about `most` wanted rows, each with an estimate of its number of wanted rows."""
    for file_index, file in enumerate(files):
        for start, stop, rows in file.parts:
            count = -(-rows // most)
            for i in range(count):
                ends = (start + (stop - start) * j // count for j in (i, i + 1))
                yield Piece(file_index, *ends), rows * (i + 1) // count - rows * i // count
