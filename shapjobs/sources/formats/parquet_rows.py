"""Decodes some rows of one Parquet file, in bounded memory whatever its shape."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

BATCH_BYTES = 2**23
TEXT_ROWS = 8192  # the most rows of text read at a time, since a footer does not say how far repeated text expands
OPEN_BYTES = 2**26  # the memory for the columns that are decoded together
PAGES_BYTES = 3 * 2**20  # the most that one column's reader holds: its dictionary and a page, packed and unpacked


def varies_in_size(kind: pa.DataType) -> bool:
    return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_dictionary(kind))


def decode(source: Any, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[pa.Table]:
    """Yield the rows from `start` to `stop`, at most `step` at a time, of those columns that the file has."""
    # Only with both settings does a huge row group stream rather than load whole.
    options = {"pre_buffer": False, "buffer_size": min(max(2**25 // len(names), 2**14), 2**20)}
    parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
    metadata = parquet.metadata
    wanted = set(names)
    kinds = {field.name: field.type for field in parquet.schema_arrow if field.name in wanted}
    group_starts = [0, *accumulate(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))]
    groups = [i for i in range(metadata.num_row_groups) if group_starts[i] < stop and group_starts[i + 1] > start]
    if not groups:
        return
    start = start - group_starts[groups[0]]
    stop = stop - group_starts[groups[0]]
    largest = max(groups, key=lambda i: metadata.row_group(i).total_byte_size)
    text_columns = [name for name, kind in kinds.items() if varies_in_size(kind)]
    if text_columns:
        bytes_per_row = max(
            sum(_sizes(metadata, i, text_columns).values()) // max(metadata.row_group(i).num_rows, 1) for i in groups
        )
        step = min(step, TEXT_ROWS, max(BATCH_BYTES // max(bytes_per_row, 1), 1))
    bundles = _bundles(_sizes(metadata, largest, list(kinds)))
    streams = [_stream(parquet, groups, bundle, start, stop, step) for bundle in bundles]
    yield from streams[0] if len(streams) == 1 else _join_columns(streams)


def _sizes(metadata: pq.FileMetaData, group_index: int, names: Sequence[str]) -> dict[str, int]:
    """Return each column's unpacked bytes in a row group."""
    sizes = dict.fromkeys(names, 0)
    group = metadata.row_group(group_index)
    for column in map(group.column, range(group.num_columns)):
        path = column.path_in_schema
        name = path if path in sizes else path.partition(".")[0]
        if name in sizes:
            sizes[name] += column.total_uncompressed_size
    return sizes


def _bundles(sizes: dict[str, int]) -> list[list[str]]:
    """Group the columns that are decoded together. That is all of them, unless they would take too much memory."""
    memory = {name: min(2 * size, PAGES_BYTES) for name, size in sizes.items()}
    if sum(memory.values()) <= 2 * OPEN_BYTES:
        return [list(memory)]
    bundles: dict[int, list[str]] = {}
    for name, total in zip(memory, accumulate(memory.values()), strict=True):
        bundles.setdefault(total // OPEN_BYTES, []).append(name)
    return list(bundles.values())


def _stream(
    parquet: pq.ParquetFile, groups: list[int], names: list[str], start: int, stop: int, step: int
) -> Iterator[pa.Table]:
    """Yield these columns' rows from `start` to `stop`, which count from the start of the first of the row `groups`."""
    position = 0
    for batch in parquet.iter_batches(step, groups, names, use_threads=False):
        first = max(position, start)
        last = min(position + len(batch), stop)
        if first < last:
            yield pa.Table.from_batches([batch.slice(first - position, last - first)])
        position += len(batch)
        if position >= stop:
            return


def _join_columns(streams: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Join streams of different columns of the same rows. Each is spooled first, so that one decodes at a time."""
    with ExitStack() as files:
        readers = [_spool(stream, files.enter_context(tempfile.TemporaryFile())) for stream in streams]
        pending = [next(reader, None) for reader in readers]
        while all(part is not None for part in pending):
            parts: list[Any] = pending
            rows = min(map(len, parts))
            names = [name for part in parts for name in part.schema.names]
            yield pa.Table.from_arrays([column[:rows] for part in parts for column in part.columns], names)
            pending = [
                part[rows:] if len(part) > rows else next(batches, None)
                for part, batches in zip(parts, readers, strict=True)
            ]


def _spool(stream: Iterator[pa.Table], file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Write a whole stream to a temporary file, and return an iterator over its batches in that file."""
    first = next(stream, None)
    if first is None:
        return iter(())
    with pa.ipc.new_stream(file, first.schema) as writer:
        writer.write_table(first)
        for table in stream:
            writer.write_table(table)
    file.seek(0)
    return iter(pa.ipc.open_stream(file))
