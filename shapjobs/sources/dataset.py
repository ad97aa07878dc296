"""Defines the data set: some files of a source, with one type for each column.

Every file's footer is read, since files may differ in their columns and types.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import is_number, pandas_categories, value_type
from shapjobs.errors import JobRefused, NotReady, suggest
from shapjobs.sources.base import Source
from shapjobs.sources.listing import Files, data_files, refuse_unfinished
from shapjobs.storage.location import FileInfo, Location

# (start, stop, rows): a range of a file's row positions within one row group, and how many rows in it are wanted.
# The other rows in the range are deleted, or of another day.
RowSpan = tuple[int, int, int]


@dataclass(frozen=True)
class DayShare(FileInfo):
    """Describes a file of which only the rows of one day are wanted."""

    day: int  # counted from 1970
    spans: tuple[RowSpan, ...] | None = None  # None where its statistics say that all its rows are of that day


@dataclass(frozen=True)
class InputFile:
    """Describes one file of a data set, and which of its rows are wanted."""

    name: str  # relative to the data set's root
    size: int
    version: str
    row_groups: tuple[int, ...]  # the row count of each
    spans: tuple[RowSpan, ...] | None = None  # None if every row is wanted
    day: int | None = None  # if set, only this day's rows are wanted

    @property
    def parts(self) -> Sequence[RowSpan]:
        return whole_spans(self.row_groups) if self.spans is None else self.spans

    @property
    def rows(self) -> int:
        return sum(self.row_groups) if self.spans is None else sum(rows for _, _, rows in self.spans)


def whole_spans(row_groups: Sequence[int], deleted: np.ndarray | None = None) -> tuple[RowSpan, ...]:
    """Return one span for each row group. `deleted` holds the sorted positions of the rows not to count."""
    ends = list(accumulate(row_groups, initial=0))
    live = ends if deleted is None else (ends - np.searchsorted(deleted, ends)).tolist()
    return tuple((ends[i], ends[i + 1], live[i + 1] - live[i]) for i in range(len(row_groups)))


@dataclass(frozen=True)
class Dataset:
    """Holds some files of a source, whose footers have been read."""

    source: Source
    files: tuple[InputFile, ...]
    schemas: tuple[pa.Schema, ...]  # one for each file

    @property
    def root(self) -> Location:
        return self.source.root

    @cached_property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def columns(self) -> list[str]:
        """List the columns of the first file that has rows."""
        file, schema = self._non_empty_files()[0]
        return list(dict.fromkeys([*schema.names, *self.source.folders(file.name)]))

    @property
    def categories(self) -> list[str]:
        return pandas_categories(self._non_empty_files()[0][1])

    def schema(self, uses: Mapping[str, str]) -> pa.Schema:
        """Return one type for each column in `uses`, wide enough for every file.

        `uses` maps each column to words such as "the model takes", which end the message if a file lacks the column.
        """
        # Files mostly share their schema, so each distinct one is examined once.
        alike: dict[tuple[int, tuple[str, ...]], list[InputFile]] = {}
        schemas = {id(schema): schema for schema in self.schemas}
        for file, schema in self._non_empty_files():
            alike.setdefault((id(schema), tuple(self.source.folders(file.name))), []).append(file)
        layouts = [(schemas[key[0]], files) for key, files in alike.items()]
        metadata = {field.name: field.metadata for schema, _ in reversed(layouts) for field in schema}
        return pa.schema(
            [
                pa.field(name, self._column_type(name, use, layouts), metadata=metadata.get(name))
                for name, use in uses.items()
            ]
        )

    def _non_empty_files(self) -> list[tuple[InputFile, pa.Schema]]:
        """Return the files and their schemas. Empty ones, whose types are often wrong, count only if all are."""
        pairs = list(zip(self.files, self.schemas, strict=True))
        return [pair for pair in pairs if pair[0].rows] or pairs[:1]

    def _column_type(self, name: str, use: str, layouts: list[tuple[pa.Schema, list[InputFile]]]) -> pa.DataType:
        """Return a column's type over all files. `layouts` pairs each distinct schema with the files that have it."""
        files_by_type: dict[pa.DataType, list[InputFile]] = {}
        in_folders: list[InputFile] = []
        for schema, files in layouts:
            count = schema.names.count(name)
            if count == 1:
                files_by_type.setdefault(schema.field(name).type, []).extend(files)
            elif count == 0 and name in self.source.folders(files[0].name):
                in_folders += files
            else:
                fault = f"{count} columns named" if count else "no column"
                hint = "" if count else suggest(name, schema.names)
                where = self.source if self.source.snapshot else self.root / files[0].name
                raise JobRefused(f"{where}: has {fault} {name!r}, which {use}.{hint}")
        if in_folders:
            kind = _partition_type({self.source.folders(file.name)[name] for file in in_folders})
            files_by_type.setdefault(kind, []).extend(in_folders)
        return self._common_type(name, files_by_type)

    def _common_type(self, name: str, files_by_type: dict[pa.DataType, list[InputFile]]) -> pa.DataType:
        """Return a type that holds a column's values in every file, or refuse and name files that disagree."""
        kind = _widest(list(files_by_type))
        if kind is not None:
            return kind
        # A column that is all null gets whatever type its writer guessed.
        first_files = {kind: self._first_with_values(files, name) for kind, files in files_by_type.items()}
        witnesses = {kind: file for kind, file in first_files.items() if file}
        kind = _widest(list(witnesses) or [pa.null()])
        if kind is not None:
            return kind
        conflict = " but ".join(f"{kind} in {self.root / file.name}" for kind, file in list(witnesses.items())[:3])
        raise JobRefused(f"column {name!r} is {conflict}. Write it with one type.")

    def _first_with_values(self, files: list[InputFile], name: str) -> InputFile | None:
        return next((file for file in files if not self.source.is_all_null(file.name, name)), None)


def all_files(source: Source) -> Files:
    return source.listing() if source.snapshot else data_files(source.listing())


def nothing_in(source: Source, waiting: str = "") -> NotReady:
    """Return the error for a source with no data. `waiting` is added to the advice."""
    advice = (
        "this table has no rows. Check its name" if source.snapshot else "there is no Parquet file here. Check the path"
    )
    return NotReady(f"{source}: {advice}{waiting}.")


def open_dataset(source: Source, files: Files | None = None) -> Dataset:
    """Read the footers of these files, or by default of all the source's data files."""
    root = source.root
    files = all_files(source) if files is None else files
    if not files:
        raise nothing_in(source)

    def describe(name: str) -> tuple[InputFile, pa.Schema]:
        refuse_unfinished(root, name)
        schema, parts = source.describe(name)
        info = files[name]
        day, spans = (info.day, info.spans) if isinstance(info, DayShare) else (None, None)
        if spans is None and source.has_deleted(name):
            spans = whole_spans(parts, source.deleted(name))
        return InputFile(name, info.size, info.version, tuple(parts), spans, day), schema

    described = root.map(describe, files)
    return Dataset(source, tuple(file for file, _ in described), tuple(schema for _, schema in described))


def _partition_type(values: set[str | None]) -> pa.DataType:
    """Type a folder's column as a number or a date only if every value is written so. `007` stays text."""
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
    """Return a type that holds all of these, or None if there is none."""
    kinds = [kind for kind in kinds if kind != pa.null()] or [pa.null()]
    plain = list(dict.fromkeys(value_type(kind) for kind in kinds))
    if len(plain) == 1:
        all_dictionaries = all(pa.types.is_dictionary(kind) for kind in kinds)
        return pa.dictionary(pa.int32(), plain[0], kinds[0].ordered) if all_dictionaries else plain[0]
    if all(map(is_number, plain)) and not all(map(pa.types.is_integer, plain)):
        return pa.float64()
    try:
        return pa.unify_schemas([pa.schema([("x", kind)]) for kind in plain], promote_options="permissive")[0].type
    except pa.ArrowException:
        return None
