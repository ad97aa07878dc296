"""Streams rows out of a source, in bounded memory and with one schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_numbers, decoded, too_large, value_type
from shapjobs.config.data import SOURCE_COLUMNS
from shapjobs.errors import Interrupted, RunFailed, gist
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import Dataset, InputFile
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.formats.parquet_rows import BATCH_BYTES, varies_in_size
from shapjobs.sources.shards import Piece, spread_pieces

SOURCE = pa.schema(zip(SOURCE_COLUMNS, (pa.string(), pa.int64()), strict=True))

READ_CELLS = 2_000_000  # rows times columns that are decoded at a time


def read_pieces(
    source: Source,
    files: Sequence[InputFile] | Mapping[int, InputFile],
    pieces: Iterable[Piece],
    schema: pa.Schema,
    batch_rows: int,
    with_source: bool = False,
    batch_bytes: int = BATCH_BYTES,
) -> Iterator[pa.Table]:
    """Yield tables of `batch_rows` rows, however those are spread over files, or fewer if they hold much text.

    `with_source` adds the columns source_file and source_row. `batch_bytes` limits the text in a table.
    """
    step = max(min(batch_rows, READ_CELLS // len(schema)), 1024)
    pending: list[pa.Table] = []
    pending_rows, pending_bytes = 0, 0.0
    for piece in pieces:
        for table in _read_piece(source, files[piece.file], piece, schema, step, with_source):
            bytes_per_row = text_bytes(table) / len(table)
            while len(table):
                rows = min(
                    len(table),
                    batch_rows - pending_rows,
                    int((batch_bytes - pending_bytes) / max(bytes_per_row, 1)) + 1,
                )
                pending.append(table.slice(0, rows))
                table = table.slice(rows)
                pending_rows = pending_rows + rows
                pending_bytes = pending_bytes + rows * bytes_per_row
                if pending_rows == batch_rows or pending_bytes >= batch_bytes:
                    yield pa.concat_tables(pending)
                    pending = []
                    pending_rows = 0
                    pending_bytes = 0.0
    if pending_rows:
        yield pa.concat_tables(pending)


def text_bytes(table: pa.Table) -> int:
    """Count the bytes of the columns whose values vary in size, estimating a dictionary column's decoded size."""
    total = 0
    for chunk in (
        chunk for column in table.columns if varies_in_size(value_type(column.type)) for chunk in column.chunks
    ):
        is_dictionary = pa.types.is_dictionary(chunk.type)
        total += (
            chunk.dictionary.nbytes * len(chunk) // max(len(chunk.dictionary), 1) if is_dictionary else chunk.nbytes
        )
    return total


def scan(
    dataset: Dataset, schema: pa.Schema, batch_rows: int = 65_536, with_source: bool = False
) -> Iterator[pa.Table]:
    """Yield all rows of a data set."""
    return read_pieces(dataset.source, dataset.files, spread_pieces(dataset.files), schema, batch_rows, with_source)


def head(dataset: Dataset, schema: pa.Schema, rows: int, with_source: bool = False) -> pa.Table:
    """Return the first `rows` rows, or fewer if they hold much text."""
    pieces = []
    left = rows
    for file_index, file in enumerate(dataset.files):
        for start, stop, count in file.parts:
            if taken := min(left, count):
                pieces.append(Piece(file_index, start, start + taken if count == stop - start else stop))
                left -= taken
    empty = pa.schema([*schema, *SOURCE]) if with_source else schema
    return next(read_pieces(dataset.source, dataset.files, pieces, schema, rows, with_source), empty.empty_table())


def _read_piece(
    source: Source, file: InputFile, piece: Piece, schema: pa.Schema, step: int, with_source: bool
) -> Iterator[pa.Table]:
    """Yield a piece's rows in the types of `schema`, without those that are deleted or of another day."""
    position = piece.start
    deleted = source.deleted(file.name)
    day_reader = None if file.day is None else DayReader(source, file.name)
    names = list(dict.fromkeys([*schema.names, *(day_reader.stored if day_reader else ())]))
    with checking(source, file):
        for stored in filter(len, source.decode(file.name, names, piece.start, piece.stop, step)):
            positions = np.arange(position, position + len(stored))
            position = position + len(stored)
            wanted = not_deleted(positions, deleted)
            if day_reader:
                wanted &= day_reader.of(stored) == file.day
            if not wanted.all():
                stored = stored.filter(wanted)
                positions = positions[wanted]
            if len(positions):
                table = pa.Table.from_arrays(
                    [_conform_column(source, stored, field, file) for field in schema], schema=schema
                )
                yield _with_source(table, file.name or source.root.name, positions) if with_source else table
        if position != piece.stop:
            raise OSError("it has another number of rows than it says")


def not_deleted(positions: np.ndarray, deleted: np.ndarray) -> np.ndarray:
    """Mark those of some consecutive positions that are not deleted."""
    live = np.ones(len(positions), np.bool_)
    live[deleted[slice(*np.searchsorted(deleted, [positions[0], positions[-1] + 1]))] - positions[0]] = False
    return live


def _with_source(table: pa.Table, name: str, positions: np.ndarray) -> pa.Table:
    return table.append_column(SOURCE[0], pa.repeat(name, len(table))).append_column(SOURCE[1], pa.array(positions))


@contextmanager
def checking(source: Source, file: InputFile) -> Iterator[None]:
    """Check that a file is unchanged before and after a block reads it, and report a decoding error as damage."""
    _check_unchanged(source, file)
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        _check_unchanged(source, file)
        if (type(error) is OSError and error.errno is None) or isinstance(error, pa.ArrowException):
            raise RunFailed(f"{source.file(file.name)}: the data is damaged: {gist(error)}") from None
        raise  # a fault of the storage, which is worth another try
    _check_unchanged(source, file)


def _conform_column(source: Source, batch: pa.Table, field: pa.Field, file: InputFile) -> pa.Array:
    """Return a column in the data set's type, from the batch or else from the file's partition value."""
    index = batch.schema.get_field_index(field.name)
    if index >= 0:
        column = batch.column(index)
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    else:
        column = pa.repeat(pa.scalar(source.folders(file.name)[field.name], pa.string()), len(batch))
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if pa.types.is_dictionary(field.type):
        return (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).cast(field.type)
    if field.type == pa.float64() and column.type != pa.string():
        if too_large(column).any():
            raise RunFailed(
                f"{file.name}: column {field.name!r} has integers beyond 2^53, which would be rounded, since another "
                "file has it as a float. Write it with one type."
            )
        return pa.array(as_numbers(column, field.name), mask=column.is_null().to_numpy(zero_copy_only=False))
    return decoded(column).cast(field.type)


def _check_unchanged(source: Source, file: InputFile) -> None:
    location = source.file(file.name)
    info = location.info()
    if source.snapshot and info and info.size != file.size:
        raise RunFailed(
            f"{location} has {info.size:,} bytes, but the table's own record of it says {file.size:,}. A table's files "
            "never change, so it was overwritten or is damaged. Restore it, or repair the table."
        )
    if info is None or not source.is_unchanged(info, file.size, file.version):
        fate = "changed" if info else "was removed, or cannot be seen from the workers,"
        raise Interrupted(f"{location}: this input file {fate} during the run. Run again once it is complete.")
