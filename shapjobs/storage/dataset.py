"""What the footers of a Parquet data set say. Every footer is read: the first need not speak for the rest."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.errors import JobRefused, NotReady, gist, suggest
from shapjobs.models.columns import is_number, pandas_categories, value_type, with_pandas_types
from shapjobs.storage.listing import list_data_files, partitions, refuse_unfinished
from shapjobs.storage.location import FileInfo, Location

INSTANT = b"instant"  # a key of a field's metadata: stored as INT96, which Spark and Hive take for a moment in UTC


@dataclass(frozen=True)
class InputFile:
    name: str  # relative to the data set's root
    size: int
    version: str
    row_groups: tuple[int, ...]

    @property
    def rows(self) -> int:
        return sum(self.row_groups)


@dataclass(frozen=True)
class Dataset:
    root: Location
    files: tuple[InputFile, ...]
    schemas: tuple[pa.Schema, ...]  # of each file

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def columns(self) -> list[str]:
        """Those of the first file that has rows."""
        file, schema = self._telling()[0]
        return list(dict.fromkeys([*schema.names, *partitions(file.name)]))

    @property
    def categories(self) -> list[str]:
        return pandas_categories(self._telling()[0][1])

    def schema(self, uses: Mapping[str, str]) -> pa.Schema:
        """One type for each column, wide enough for every file. `uses` says who needs each column."""
        # Files mostly share their schema, so each distinct one is examined once.
        alike: dict[tuple[int, tuple[str, ...]], list[InputFile]] = {}
        schemas = {id(schema): schema for schema in self.schemas}
        for file, schema in self._telling():
            alike.setdefault((id(schema), tuple(partitions(file.name))), []).append(file)
        kinds = [(schemas[key[0]], files) for key, files in alike.items()]
        notes = {field.name: field.metadata for schema, _ in reversed(kinds) for field in schema}
        return pa.schema(
            [
                pa.field(name, self._column_type(name, use, kinds), metadata=notes.get(name))
                for name, use in uses.items()
            ]
        )

    def _telling(self) -> list[tuple[InputFile, pa.Schema]]:
        """Writers are careless about the schema of a file without rows."""
        pairs = list(zip(self.files, self.schemas, strict=True))
        return [pair for pair in pairs if pair[0].rows] or pairs[:1]

    def _column_type(self, name: str, use: str, kinds: list[tuple[pa.Schema, list[InputFile]]]) -> pa.DataType:
        found: dict[pa.DataType, list[InputFile]] = {}
        in_folders: list[InputFile] = []
        for schema, files in kinds:
            if (count := schema.names.count(name)) == 1:
                found.setdefault(schema.field(name).type, []).extend(files)
            elif count == 0 and name in partitions(files[0].name):
                in_folders += files
            else:
                fault = f"{count} columns named" if count else "no column"
                hint = "" if count else suggest(name, schema.names)
                raise JobRefused(f"{self.root / files[0].name}: has {fault} {name!r}, which {use}.{hint}")
        if in_folders:
            kind = _partition_type({partitions(file.name)[name] for file in in_folders})
            found.setdefault(kind, []).extend(in_folders)
        return self._common_type(name, found)

    def _common_type(self, name: str, found: dict[pa.DataType, list[InputFile]]) -> pa.DataType:
        if (kind := _widest(list(found))) is not None:
            return kind
        # A column that is all null gets whatever type its writer guessed.
        filled = {kind: next((f for f in files if not self._all_null(f, name)), None) for kind, files in found.items()}
        witnesses = {kind: file for kind, file in filled.items() if file}
        if (kind := _widest(list(witnesses) or [pa.null()])) is not None:
            return kind
        said = " but ".join(f"{kind} in {self.root / file.name}" for kind, file in list(witnesses.items())[:3])
        raise JobRefused(f"column {name!r} is {said}. Write it with one type.")

    def _all_null(self, file: InputFile, name: str) -> bool:
        metadata = _metadata(self.root / file.name)
        if name not in metadata.schema.names:
            return False
        index = metadata.schema.names.index(name)
        statistics = [metadata.row_group(i).column(index).statistics for i in range(metadata.num_row_groups)]
        return sum(s.null_count for s in statistics if s is not None and s.has_null_count) == file.rows


def open_dataset(root: Location, files: Mapping[str, FileInfo] | None = None) -> Dataset:
    files = list_data_files(root) if files is None else files
    if not files:
        raise NotReady(f"{root}: there is no Parquet file here. Check the path.")
    schemas = _Schemas()

    def read(name: str) -> tuple[InputFile, pa.Schema]:
        refuse_unfinished(root, name)
        metadata = _metadata(root / name)
        groups = tuple(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        return InputFile(name, files[name].size, files[name].version, groups), schemas.of(metadata)

    with ThreadPoolExecutor(root.threads) as pool:
        footers = list((pool.map if root.threads > 1 else map)(read, files))
    return Dataset(root, tuple(file for file, _ in footers), tuple(schema for _, schema in footers))


class _Schemas:
    """Files with equal schemas get one object. Most repeat the file before, which is quicker to see than to convert."""

    def __init__(self) -> None:
        self._known: dict[bytes, pa.Schema] = {}
        self._latest: tuple[object, pa.Schema] | None = None

    def of(self, metadata: pq.FileMetaData) -> pa.Schema:
        # Not `schema.equals`, which ignores the names of nested columns. The text's first line is a memory address.
        latest, stored = self._latest, (str(metadata.schema).partition("\n")[2], metadata.metadata)
        if latest is None or latest[0] != stored:
            schema = _schema(metadata)
            self._latest = latest = stored, self._known.setdefault(schema.serialize().to_pybytes(), schema)
        return latest[1]


def content_digest(location: Location) -> str:
    digest = hashlib.sha256()
    for chunk in location.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def _metadata(location: Location) -> pq.FileMetaData:
    try:
        tail = location.read_bytes(last=2**16)
        if tail[-4:] == b"PAR1" and (length := int.from_bytes(tail[-8:-4], "little") + 8) > len(tail):
            tail = location.read_bytes(last=length)
    except OSError as error:
        raise NotReady(f"{location}: cannot be read: {gist(error)}") from None
    try:
        return pq.read_metadata(pa.BufferReader(tail))
    except (OSError, pa.ArrowException) as error:
        raise NotReady(  # it may still be on its way
            f"{location}: this file is truncated or is not Parquet. Write it again, or move it out of "
            f"the data set. ({gist(error)})"
        ) from None


def _schema(metadata: pq.FileMetaData) -> pa.Schema:
    """INT96 times are read in microseconds, since nanoseconds overflow for dates such as 9999-12-31."""
    schema = metadata.schema.to_arrow_schema()
    schema = with_pandas_types(pa.schema([field.remove_metadata() for field in schema], metadata.metadata))
    if pa.timestamp("ns") not in schema.types:
        return schema
    legacy = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    instant = {"type": pa.timestamp("us"), "metadata": {INSTANT: b""}}
    return pa.schema([pa.field(field.name, **instant) if field.name in legacy else field for field in schema])


def _partition_type(values: set[str | None]) -> pa.DataType:
    """A number or a date only if every value is written as one would be: `007` stays text."""
    forms = {
        r"0|-?[1-9]\d{0,17}": pa.int64(),
        r"-?(0|[1-9]\d{0,14})(\.\d+)?": pa.float64(),
        r"\d{4}-(0\d|1[0-2])-[0-3]\d": pa.date32(),
        r"[Tt]rue|[Ff]alse": pa.bool_(),
    }
    present = [value for value in values if value is not None]
    fits = (kind for form, kind in forms.items() if all(re.fullmatch(form, value) for value in present))
    return next(fits, pa.string()) if present else pa.null()


def _widest(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    kinds = [kind for kind in kinds if kind != pa.null()] or [pa.null()]
    plain = list(dict.fromkeys(value_type(kind) for kind in kinds))
    if len(plain) == 1:
        coded = all(pa.types.is_dictionary(kind) for kind in kinds)
        return pa.dictionary(pa.int32(), plain[0], kinds[0].ordered) if coded else plain[0]
    if all(map(is_number, plain)) and not all(map(pa.types.is_integer, plain)):
        return pa.float64()
    try:
        return pa.unify_schemas([pa.schema([("x", kind)]) for kind in plain], promote_options="permissive")[0].type
    except pa.ArrowException:
        return None
