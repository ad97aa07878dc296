"""Cut a data set into shards of about equal size."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shapjobs.sources.dataset import InputFile


@dataclass(frozen=True)
class Piece:
    """A range of rows in one file."""

    file: int
    start: int
    stop: int


Shard = tuple[Piece, ...]


def cut_shards(files: Sequence[InputFile], shard_rows: int) -> list[Shard]:
    """Large row groups are divided, and small ones and small files are bundled."""
    shards: list[list[Piece]] = []
    room = 0
    for piece, rows in _pieces(files, shard_rows):
        if rows > room or not shards:
            shards.append([])
            room = shard_rows
        shard = shards[-1]
        room -= rows
        if shard and (shard[-1].file, shard[-1].stop) == (piece.file, piece.start):
            piece = Piece(piece.file, shard.pop().start, piece.stop)
        shard.append(piece)
    return [tuple(shard) for shard in shards]


def all_pieces(files: Sequence[InputFile]) -> list[Piece]:
    return [piece for shard in cut_shards(files, sys.maxsize) for piece in shard]


def _pieces(files: Sequence[InputFile], most: int) -> Iterator[tuple[Piece, int]]:
    """Each with about how many of its rows count."""
    for number, file in enumerate(files):
        for start, stop, rows in file.parts:
            count = -(-rows // most)
            for i in range(count):
                ends = (start + (stop - start) * j // count for j in (i, i + 1))
                yield Piece(number, *ends), rows * (i + 1) // count - rows * i // count
