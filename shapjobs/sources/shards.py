"""Cut a data set into shards of about equal size."""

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
    for piece in _pieces(files, shard_rows):
        if piece.stop - piece.start > room:
            shards.append([])
            room = shard_rows
        shard = shards[-1]
        room -= piece.stop - piece.start
        if shard and shard[-1].file == piece.file:
            piece = Piece(piece.file, shard.pop().start, piece.stop)
        shard.append(piece)
    return [tuple(shard) for shard in shards]


def _pieces(files: Sequence[InputFile], most: int) -> Iterator[Piece]:
    for number, file in enumerate(files):
        start = 0
        for rows in file.row_groups:
            count = -(-rows // most)
            for i in range(count):
                yield Piece(number, start + rows * i // count, start + rows * (i + 1) // count)
            start += rows
