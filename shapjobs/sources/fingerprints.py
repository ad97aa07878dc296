"""Computes fingerprints of input: of its files' versions, of their bytes, or of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.hashing import hash_columns
from shapjobs.sources.base import Source
from shapjobs.sources.dataset import DayShare, open_dataset
from shapjobs.sources.day_reader import DayReader
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import SOURCE, read_pieces, scan
from shapjobs.sources.shards import Piece
from shapjobs.storage.location import FileInfo, Location

BATCH_ROWS = 65_536


def input_id(files: Files) -> str:
    """Return a fingerprint of the files' names, sizes and versions."""
    return fingerprint([(name, info.size, info.version) for name, info in files.items()])


def file_digest(root: Location, files: Files) -> str | None:
    """Hash the files' bytes, so that a copy or a `touch` is not taken for a change.

    Return None if the files change meanwhile, or are not cheap to read. Files in an object store never are.
    """
    if not root.is_cheap_to_read(sum(info.size for info in files.values())):
        return None
    digest = fingerprint([(name, (root / name).digest()) for name in files])
    now = {name: info for name in files if (info := (root / name).info())}
    return digest if input_id(now) == input_id(files) else None  # otherwise it may be of later content


@dataclass(frozen=True)
class RowDigest:
    """Holds a digest of a multiset of rows. It is the same in any order, and however the rows are divided."""

    rows: int = 0
    total: int = 0  # the sum of the rows' hashes, modulo 2**64

    def __add__(self, other: "RowDigest") -> "RowDigest":
        return RowDigest(self.rows + other.rows, (self.total + other.total) % 2**64)

    def __str__(self) -> str:
        return f"{self.rows}:{self.total:016x}"

    @classmethod
    def of(cls, table: pa.Table) -> "RowDigest":
        return cls(len(table), int(hash_rows(table).sum()))


def hash_rows(table: pa.Table) -> np.ndarray:
    return hash_columns([table[name] for name in sorted(table.column_names)])


def digests_by_day(
    source: Source, name: str, shares: Sequence[FileInfo], columns: Sequence[str]
) -> dict[int | None, RowDigest]:
    """Digest one file's rows in one pass, and return a digest for each day of `shares`, or under None for no day.

    If `columns` ends with source_file and source_row, as for a job without keys, each row's position is hashed too.
    """
    dataset = open_dataset(source, {name: shares[0]})
    hashes_position = list(columns[-2:]) == SOURCE.names and SOURCE.names[0] not in dataset.columns
    schema = dataset.schema(dict.fromkeys(columns[:-2] if hashes_position else columns, "was read before"))
    if len(shares) == 1:
        return {
            dataset.files[0].day: sum(
                map(RowDigest.of, scan(dataset, schema, with_source=hashes_position)), RowDigest()
            )
        }
    file = replace(dataset.files[0], day=None, spans=None)
    reader = DayReader(source, name)
    span_starts = np.array([span[0] for share in shares if isinstance(share, DayShare) for span in share.spans or ()])
    digests: dict[int | None, RowDigest] = {}
    for start, stop, _ in file.parts:
        if not ((start <= span_starts) & (span_starts < stop)).any():
            continue
        days_here = reader.between(start, stop)
        for table in read_pieces(source, [file], [Piece(0, start, stop)], schema, BATCH_ROWS, with_source=True):
            days, day_indices = np.unique(days_here[table.columns[-1].to_numpy() - start], return_inverse=True)
            totals = np.zeros(len(days), np.uint64)
            np.add.at(totals, day_indices, hash_rows(table if hashes_position else table.select(range(len(schema)))))
            for day, rows, total in zip(days.tolist(), np.bincount(day_indices).tolist(), totals.tolist(), strict=True):
                digests[day] = digests.get(day, RowDigest()) + RowDigest(rows, total)
    return digests
