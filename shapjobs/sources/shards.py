"""Cut a data set into shards of about equal size."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from shapjobs.sources.dataset import InputFile


@dataclass(frozen=True)
class Piece:
    """Represents a range of rows in one file."""

    file: int
    start: int
    stop: int


Shard = tuple[Piece, ...]


def cut_shards(files: Sequence[InputFile], shard_rows: int) -> list[Shard]:
    """Cut shards of at most so many rows. Large row groups are divided, and small ones and small files bundled."""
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
    """Cut at most so many shards of nearly equal size. A cut that is close to the end of a row group moves there."""
    parts = [(number, *part) for number, file in enumerate(files) for part in file.parts if part[2]]
    edges = list(accumulate((rows for *_, rows in parts), initial=0))
    ideal = (edges[-1] * number // count for number in range(count + 1))
    cuts = sorted({_nearest_edge(edges, row, edges[-1] // count // 10) for row in ideal})
    shards = []
    for first, last in pairwise(cuts):
        shard: list[Piece] = []
        for place in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
            number, start, stop, rows = parts[place]
            counted = max(first - edges[place], 0), min(last - edges[place], rows)
            _extend(shard, Piece(number, *(start + (stop - start) * row // rows for row in counted)))
        shards.append(tuple(shard))
    return shards


def _nearest_edge(edges: list[int], row: int, within: int) -> int:
    place = bisect_left(edges, row)
    nearest = min(edges[max(place - 1, 0) : place + 1], key=lambda edge: abs(edge - row))
    return nearest if abs(nearest - row) <= within else row


def _extend(shard: list[Piece], piece: Piece) -> None:
    """Add a piece, and join it to the last one if it goes on from there."""
    if shard and (shard[-1].file, shard[-1].stop) == (piece.file, piece.start):
        piece = Piece(piece.file, shard.pop().start, piece.stop)
    shard.append(piece)


def spread_pieces(files: Sequence[InputFile], stretch_rows: int = sys.maxsize, stretches: int = 1) -> list[Piece]:
    """Return pieces that cover all rows or, where those are too many, some stretches spread evenly over them."""
    shards = cut_shards(files, stretch_rows)
    step = max(math.ceil(len(shards) / stretches), 1)
    return [piece for shard in shards[::step] for piece in shard]


def _pieces(files: Sequence[InputFile], most: int) -> Iterator[tuple[Piece, int]]:
    """Yield pieces of at most so many rows, each with about how many of its rows count."""
    for number, file in enumerate(files):
        for start, stop, rows in file.parts:
            count = -(-rows // most)
            for i in range(count):
                ends = (start + (stop - start) * j // count for j in (i, i + 1))
                yield Piece(number, *ends), rows * (i + 1) // count - rows * i // count
