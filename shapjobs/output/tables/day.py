"""Reads a published day, and hides the details of its model versions, its history and its expiry.

Everything is read by way of a manifest, so that no read mixes two runs.
"""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.common.partition import FIRST, AsOf, Partition
from shapjobs.config.settings import Settings
from shapjobs.errors import Damaged, JobRefused
from shapjobs.output.store.history import history_of
from shapjobs.output.store.keys import encode_keys
from shapjobs.output.store.layout import Store
from shapjobs.output.store.parts import read_in_steps, read_part
from shapjobs.output.store.records import Manifest, Recipe, Replaced, StoredFile, files_of
from shapjobs.output.tables.key_search import Wanted, matching_rows
from shapjobs.output.tables.rows import MEMBERSHIP, PublishedRows, split_by_model, split_by_version

Read = Callable[[pq.ParquetFile], Any]

FILES_AT_ONCE = 8  # files of one day that are read in parallel. Many days may be read at once too


@dataclass(frozen=True)
class Day:
    """Reads one edition of a published day: a generation's tables, as erasure and expiry have left them since."""

    store: Store
    manifest: Manifest  # with each file's present name, since an erasure renames the files that it rewrites
    dropped: frozenset[str] = frozenset()  # the tables of which some files are no longer kept
    earlier: tuple["Day", ...] = ()  # editions whose keys `find` leaves out of this one
    latest: "Day | None" = None  # set on an earlier edition: the latest edition, which knows the files still kept

    @classmethod
    def open(cls, store: Store, partition: Partition) -> "Day | None":
        """Return the latest edition, or None if the day is not published."""
        latest = store.manifest(partition)
        return cls(store, latest) if latest else None

    def as_of(self, time: AsOf) -> list["Day"]:
        """Return the editions that hold the rows of that time. There is none if the day was not yet published.

        For FIRST there may be several, and each gives only the keys that no earlier edition had.
        """
        if time == FIRST:
            originals = self.originals("explanations")
            return [replace(edition, earlier=tuple(originals[:index])) for index, edition in enumerate(originals)]
        if not isinstance(time, dt.datetime) or self.manifest.published_at <= time:
            return [self]
        for generation in range(self.manifest.generation - 1, 0, -1):
            manifest = self.store.load_manifest(self.partition, generation)
            if manifest.published_at <= time:
                return [self._edition(manifest)]
        return []

    def originals(self, *tables: str) -> list["Day"]:
        """List each edition that brought new rows to one of these tables, the oldest first, whether kept or not."""
        generations = range(1, self.manifest.generation)
        earlier = self.store.root.map(partial(self.store.load_manifest, self.partition), generations)
        seen: set[str] = set()
        editions = []
        for manifest in (*earlier, self.manifest):
            files = {file.identity for table in tables for file in manifest.tables.get(table, ())}
            if not files <= seen:
                editions.append(self if manifest is self.manifest else self._edition(manifest))
            seen |= files
        return editions

    @property
    def partition(self) -> Partition:
        return self.manifest.partition

    @property
    def settings(self) -> Settings:
        """Return the job's settings as the first recipe has them. Use them for what all model versions share."""
        return Settings.from_stored(self.manifest.recipe.settings)

    @property
    def keys(self) -> list[str]:
        return list(self.settings.input.output_keys.values())

    @cached_property
    def history(self) -> list[Replaced]:
        return history_of(self.store, self.manifest)

    def editions(self) -> Iterator["Day"]:
        """Yield this edition, and then each earlier one of which some file is kept, the newest first."""
        yield self
        for replaced in reversed(self.history):
            manifest = self.store.manifest_at(self.partition, replaced.generation)
            # Where that manifest is damaged, the history still names the files.
            yield self._edition(manifest or self.manifest.model_copy(update={"tables": replaced.tables}))

    def _edition(self, earlier: Manifest) -> "Day":
        """Return the edition of an earlier manifest, with only the files that are still kept."""
        kept = self._kept_files
        tables = {
            name: [kept[file.identity] for file in files if file.identity in kept]
            for name, files in earlier.tables.items()
        }
        is_expired = earlier.expired or self.manifest.expired
        partial_tables = {name for name, files in earlier.tables.items() if len(tables[name]) < len(files)}
        expired_tables = partial_tables - self.manifest.tables.keys() if is_expired else set()
        changes = {
            "tables": {name: files for name, files in tables.items() if files},
            "staging": self.manifest.staging,
            "expired": is_expired,
        }
        dropped = frozenset(partial_tables - expired_tables)
        return Day(self.store, earlier.model_copy(update=changes), dropped, latest=self.latest or self)

    @cached_property
    def _kept_files(self) -> dict[str, StoredFile]:
        """Return every file that is in the day's tables or in its history, by `StoredFile.identity`."""
        if self.latest:
            return self.latest._kept_files
        everything = files_of(self.manifest.tables, *(replaced.tables for replaced in self.history))
        return {file.identity: file for _, file in everything}

    def files(self, table: str) -> list[StoredFile]:
        """List a table's files. There are none if the day never had that table, or if it has expired."""
        if table in self.dropped:
            raise JobRefused(
                f"the {table} that {self.partition.date or 'this job'} had at that time have been replaced, and are no "
                "longer kept. See output.keep_replaced_days and output.keep_days."
            )
        return self.manifest.tables.get(table, [])

    def is_whole(self, table: str) -> bool:
        """Say whether this edition has the table, with none of its files dropped."""
        return table in self.manifest.tables and table not in self.dropped

    def read(self, table: str, file: StoredFile, read: Read = pq.ParquetFile.read) -> Any:
        return read_part(self.store, self.manifest, table, file, read)

    def row_groups(
        self, table: str, file: StoredFile, columns: list[str] | None = None, hashed: bool = False
    ) -> Iterator[pa.Table]:
        """Yield a file's row groups. With `hashed`, the file's hash is checked before the first is read."""

        def steps(parquet: pq.ParquetFile) -> list[Callable[[], pa.Table]]:
            groups = range(parquet.num_row_groups)
            return [partial(parquet.read_row_group, group, columns, use_threads=False) for group in groups]

        return read_in_steps(self.store, self.manifest, table, file, steps, hashed)

    def schema(self, table: str) -> pa.Schema:
        return self.read(table, self._needed_files(table)[0], lambda parquet: parquet.schema_arrow)

    def _needed_files(self, table: str) -> list[StoredFile]:
        if not self.files(table):
            raise Damaged(f"{self.store.table(table, self.partition)} is lost. Run the job again to repair it.")
        return self.files(table)

    def by_model(
        self, table: str, columns: Sequence[str] | None = None, read: Callable[..., pa.Table] = pq.ParquetFile.read
    ) -> list[pa.Table]:
        """Read a table such as `summary`, and return each model's lines, in the order of the day's recipes.

        `read` takes an open file and the columns. Up to format 4, each model had a file of its own.
        """
        recipes, files = self.manifest.recipes, self._needed_files(table)
        if len(files) == len(recipes):
            return [self.read(table, file, lambda parquet: read(parquet, columns)) for file in files]
        wanted = columns and list(dict.fromkeys([*columns, "model_version"]))
        lines = pa.concat_tables(self.read(table, file, lambda parquet: read(parquet, wanted)) for file in files)
        return [of_model.select(columns) if columns else of_model for of_model in split_by_version(lines, recipes)]

    @cached_property
    def _recipes_by_id(self) -> dict[str, Recipe]:
        return {recipe.row_model_id: recipe for recipe in reversed(self.manifest.recipes)}

    def recipe_of(self, model_id: str) -> Recipe:
        """Return a recipe of the model that a row names. Versions that share a file also share their players."""
        return self._recipes_by_id[model_id]

    def knows_rows_of(self, model: int) -> bool:
        """Say whether the rows of the recipe with this index can be read back, with all their classes.

        Up to format 4, versions that share a file cannot be told apart.
        """
        recipes = self.manifest.recipes
        if not self.is_whole("explanations") or recipes[model].lines_per_row < len(recipes[model].outputs):
            return False
        if self.is_whole(MEMBERSHIP) or self.settings.model.version_column in self.settings.input.output_columns:
            return True
        return sum(recipe.row_model_id == recipes[model].row_model_id for recipe in recipes) == 1

    @property
    def parts(self) -> list[StoredFile]:
        """Return the files of `explanations` that have rows."""
        return [file for file in self.files("explanations") if file.rows]

    def rows(self, columns: Sequence[str], part: int | None = None) -> Iterator[PublishedRows]:
        """Yield the explained rows in their order, in runs of one model, from all `parts` or from `parts[part]`."""
        settings, recipes = self.settings, self.manifest.recipes
        kept = settings.input.output_columns
        grouping = [kept[name] for name in (*settings.monitor.segments, settings.model.version_column) if name in kept]
        wanted = list(dict.fromkeys([*columns, "output", "prediction", "model_id", *grouping]))
        memberships = [file for file in self.files(MEMBERSHIP) if file.rows] if self.is_whole(MEMBERSHIP) else []
        members_a_row = max(len(settings.monitor.segments), 1)
        for index in range(len(self.parts)) if part is None else [part]:
            first_row = 0
            for table in self._read_whole_rows(self.parts[index], wanted):
                count = _count_rows(table, recipes)
                read_members = partial(
                    _read_lines, first_row * members_a_row, (first_row + count) * members_a_row, [MEMBERSHIP]
                )
                members = self.read(MEMBERSHIP, memberships[index], read_members) if memberships else None
                yield from split_by_model(table, members, recipes)
                first_row += count

    def _read_whole_rows(self, file: StoredFile, columns: list[str]) -> Iterator[pa.Table]:
        """Yield about a row group of `explanations` at a time, without splitting the lines of one row."""
        lines_per_row = np.gcd.reduce([recipe.lines_per_row for recipe in self.manifest.recipes])

        def steps(parquet: pq.ParquetFile) -> list[Callable[[], pa.Table]]:
            ends = np.unique(_group_bounds(parquet) // lines_per_row * lines_per_row).tolist()
            return [partial(_read_lines, start, stop, columns, parquet) for start, stop in pairwise(ends)]

        return read_in_steps(self.store, self.manifest, "explanations", file, steps)

    def find(self, table: str, wanted: Wanted, columns: Sequence[str] | None = None) -> pa.Table | None:
        """Return a table's lines that have the `wanted` values, or None if the day lacks the table.

        An empty `wanted` gives all lines.
        """
        with_keys = list(dict.fromkeys([*self.keys, *columns])) if self.earlier and columns is not None else columns
        search = partial(self.read, table, read=partial(matching_rows, wanted=wanted, columns=with_keys))
        by_file = self.store.root.map(search, self.files(table), most=FILES_AT_ONCE)
        if not (by_file and self.earlier):
            return pa.concat_tables(by_file) if by_file else None
        rows = self._without_earlier_keys(table, pa.concat_tables(by_file), wanted)
        return rows if columns is None else rows.select([name for name in columns if name in rows.column_names])

    def _without_earlier_keys(self, table: str, rows: pa.Table, wanted: Wanted) -> pa.Table:
        """Leave out the lines whose keys an edition in `earlier` has published already."""
        if any(edition.keys != self.keys for edition in self.earlier):
            raise JobRefused(f"{self.partition.date} has been published with different keys, so no row is the first.")
        if not set(self.keys) <= set(rows.column_names):  # its lines sum up the rows of a later edition
            return rows[:0]
        of_keys = {name: values for name, values in wanted.items() if name in self.keys}  # other columns may differ
        for edition, name in product(self.earlier, {"explanations", table}):
            if earlier := edition.find(name, of_keys, self.keys):
                rows = rows.filter(pc.invert(pc.is_in(encode_keys(rows.select(self.keys)), encode_keys(earlier))))
        return rows

    def find_rows(self, wanted: Wanted) -> list[PublishedRows]:
        """Return the explained rows that have these keys, in their order and in runs of one model."""
        lines, recipes = self.find("explanations", wanted), self.manifest.recipes
        if not lines:
            return []
        members = (
            self.find(MEMBERSHIP, wanted, [MEMBERSHIP]) if len(recipes) > 1 and self.is_whole(MEMBERSHIP) else None
        )
        return list(split_by_model(lines, members, recipes))


def _count_rows(explanations: pa.Table, recipes: Sequence[Recipe]) -> int:
    """Count the input rows behind some lines of `explanations`."""
    lines_per_row = {recipe.row_model_id: recipe.lines_per_row for recipe in recipes}
    return sum(
        model["counts"] // lines_per_row[model["values"]]
        for model in explanations["model_id"].value_counts().to_pylist()
    )


def _group_bounds(file: pq.ParquetFile) -> np.ndarray:
    """Return the line at which each row group begins, followed by the number of lines in the file."""
    return np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])


def _read_lines(start: int, stop: int, columns: list[str], file: pq.ParquetFile) -> pa.Table:
    """Read a file's lines from `start` to `stop`."""
    ends = _group_bounds(file)
    groups = range(int(np.searchsorted(ends, start, "right")) - 1, int(np.searchsorted(ends, stop)))
    return file.read_row_groups(groups, columns, use_threads=False).slice(start - ends[groups[0]], stop - start)
