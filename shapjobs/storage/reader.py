"""Stream rows out of Parquet files, in bounded memory and with one schema."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.errors import Interrupted, RunFailed, gist
from shapjobs.models.columns import as_numbers, decoded, too_large, value_type
from shapjobs.storage.dataset import Dataset, InputFile
from shapjobs.storage.listing import partitions
from shapjobs.storage.location import Location
from shapjobs.storage.shards import Piece

SOURCE = pa.schema([("source_file", pa.string()), ("source_row", pa.int64())])
"""What identifies a row when the job names no keys."""

READ_CELLS = 2_000_000
BATCH_BYTES = 2**23
TEXT_ROWS = 8192  # read at a time, since a footer does not say how much repeated text will unpack to


def read_pieces(
    root: Location,
    files: Sequence[InputFile],
    pieces: Iterable[Piece],
    schema: pa.Schema,
    batch_rows: int,
    with_source: bool = False,
    batch_bytes: int = BATCH_BYTES,
) -> Iterator[pa.Table]:
    """Tables of `batch_rows` rows, however the rows are spread over files, or fewer if they hold much text."""
    step = max(min(batch_rows, READ_CELLS // len(schema)), 1024)
    held: list[pa.Table] = []
    count, size = 0, 0.0
    for piece in pieces:
        for table in _read_piece(root, files[piece.file], piece, schema, step, with_source):
            width = text_bytes(table) / len(table)
            while len(table):
                rows = min(len(table), batch_rows - count, int((batch_bytes - size) / max(width, 1)) + 1)
                held.append(table.slice(0, rows))
                table, count, size = table.slice(rows), count + rows, size + rows * width
                if count == batch_rows or size >= batch_bytes:
                    yield pa.concat_tables(held)
                    held, count, size = [], 0, 0.0
    if count:
        yield pa.concat_tables(held)


def text_bytes(table: pa.Table) -> int:
    """Of the columns whose values vary in size, once categories are spelled out."""
    total = 0
    for chunk in (chunk for column in table.columns if _varies(value_type(column.type)) for chunk in column.chunks):
        coded = pa.types.is_dictionary(chunk.type)
        total += chunk.dictionary.nbytes * len(chunk) // max(len(chunk.dictionary), 1) if coded else chunk.nbytes
    return total


def _varies(kind: pa.DataType) -> bool:
    return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_dictionary(kind))


def scan(
    dataset: Dataset, schema: pa.Schema, batch_rows: int = 65_536, with_source: bool = False
) -> Iterator[pa.Table]:
    pieces = (Piece(number, 0, file.rows) for number, file in enumerate(dataset.files) if file.rows)
    return read_pieces(dataset.root, dataset.files, pieces, schema, batch_rows, with_source)


def head(dataset: Dataset, schema: pa.Schema, rows: int, with_source: bool = False) -> pa.Table:
    empty = pa.schema([*schema, *SOURCE]) if with_source else schema
    return next(scan(dataset, schema, rows, with_source), empty.empty_table())


def _read_piece(
    root: Location, file: InputFile, piece: Piece, schema: pa.Schema, step: int, with_source: bool
) -> Iterator[pa.Table]:
    location = root / file.name
    _check_unchanged(location, file)
    try:
        for start, batch in _batches(location, file, piece, schema.names, step):
            columns = [_column(batch, field, file) for field in schema]
            table = pa.Table.from_arrays(columns, schema=schema)
            if with_source:
                table = table.append_column(SOURCE[0], pa.repeat(file.name or root.name, len(table)))
                table = table.append_column(SOURCE[1], pa.array(np.arange(start, start + len(table))))
            yield table
    except (OSError, pa.ArrowException) as error:
        _check_unchanged(location, file)
        if (type(error) is OSError and error.errno is None) or isinstance(error, pa.ArrowException):
            raise RunFailed(f"{location}: the data is damaged: {gist(error)}") from None
        raise  # a fault of the storage, which is worth another try
    _check_unchanged(location, file)


def _batches(
    location: Location, file: InputFile, piece: Piece, names: list[str], step: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    wanted = set(names)
    starts = [0, *accumulate(file.row_groups)]
    groups = [i for i in range(len(file.row_groups)) if starts[i] < piece.stop and starts[i + 1] > piece.start]
    with location.open() as source:
        # Only with both settings does a huge row group stream rather than load whole.
        parquet = pq.ParquetFile(
            source,
            pre_buffer=False,
            buffer_size=max(2**26 // len(names), 2**14) if len(names) > 64 else 2**20,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        stored = {field.name: field.type for field in parquet.schema_arrow if field.name in wanted}
        if wide := [name for name, kind in stored.items() if _varies(kind)]:
            step = min(step, TEXT_ROWS, max(BATCH_BYTES // _widest_rows(parquet.metadata, groups, wide), 1))
        position = starts[groups[0]]
        for batch in parquet.iter_batches(step, groups, [n for n in names if n in stored], use_threads=False):
            start, stop = max(position, piece.start), min(position + len(batch), piece.stop)
            if start < stop:
                yield start, batch.slice(start - position, stop - start)
            position += len(batch)
            if position >= piece.stop:
                return
    raise RunFailed(f"{location}: the data is damaged: it has fewer rows than its footer says.")


def _widest_rows(metadata: pq.FileMetaData, groups: list[int], names: list[str]) -> int:
    """The most bytes that these columns take for a row, on average over a row group."""
    paths = (metadata.schema.column(i).path for i in range(metadata.num_columns))
    chosen = [i for i, path in enumerate(paths) if path in names or path.partition(".")[0] in names]
    sizes = (
        sum(group.column(i).total_uncompressed_size for i in chosen) // max(group.num_rows, 1)
        for group in map(metadata.row_group, groups)
    )
    return max(*sizes, 1)


def _column(batch: pa.RecordBatch, field: pa.Field, file: InputFile) -> pa.Array:
    if (index := batch.schema.get_field_index(field.name)) >= 0:
        column = batch.column(index)
    else:
        column = pa.repeat(pa.scalar(partitions(file.name)[field.name], pa.string()), len(batch))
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


def _check_unchanged(location: Location, file: InputFile) -> None:
    info = location.info()
    if info is None or (info.size, info.version) != (file.size, file.version):
        fate = "changed" if info else "was removed, or cannot be seen from the workers,"
        raise Interrupted(f"{location}: this input file {fate} during the run. Run again once it is complete.")
