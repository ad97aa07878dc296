"""Defines `shapjobs.Explainer` and `shapjobs.explain`."""

import datetime as dt
import os
import sys
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa

from shapjobs.api.arguments import Arguments, KindOrSection
from shapjobs.api.explanation import Explanation
from shapjobs.api.origins import (
    FromObjects,
    FromRecipe,
    Loaded,
    Origin,
    loaded_from,
    prepare_without_input,
    published_recipe,
)
from shapjobs.api.passed_rows import bad_row, explained, passed
from shapjobs.api.results import explanation_of, table_of
from shapjobs.common.partition import as_date
from shapjobs.config.data import Data
from shapjobs.config.load import JobSource, load_job
from shapjobs.errors import JobRefused, ShapjobsError, listed, storage_faults
from shapjobs.explainer.user_rows import UserRows
from shapjobs.output.store.layout import Store
from shapjobs.sources.dataset import all_files, open_dataset
from shapjobs.sources.registry import open_source
from shapjobs.storage.locate import locate

KEPT_EXPLAINERS = 4  # Spark unpickles an explainer for each task, and drops it afterwards

_loading = threading.Lock()
_recent: OrderedDict[str, Loaded] = OrderedDict()


class Explainer:
    """Gives any row the values, errors, ids and reasons that the nightly job would, alone or in any batch.

    It is prepared when it is made. Threads can share it. It can be pickled, and then takes its model and background
    along and is prepared once in each process. The arguments are those of `shapjobs.explain`, without the rows.
    """

    def __init__(
        self,
        model: Any,
        fill: KindOrSection | None = None,
        *,
        background: Any = None,
        method: KindOrSection = "auto",
        players: Mapping[str, Any] | None = None,
        interactions: bool = False,
        reasons: Mapping[str, Any] | None = None,
        **model_keys: Any,
    ) -> None:
        arguments = Arguments(model, fill, background, method, players, interactions, reasons, model_keys)
        origin = FromObjects(arguments.self_contained())
        self._begin(origin, origin.load(None))

    @classmethod
    def from_job(cls, job: JobSource, *, date: dt.date | str | None = None, version: str | None = None) -> Self:
        """Make one with the model, fill and reasons of a job file or mapping. It reads no input, and writes nothing.

        Where the job lists its models by date, `date` says which is meant, and the default is today.
        Where it has a `version_column`, `version` does.
        """
        with storage_faults():
            whole = load_job(job)
            day = as_date(date) or whole.input.today()
            days_job, days = whole.on(day), whole.days_like(day)
            prepared = prepare_without_input(days_job, version and str(version))
        explainer = cls.__new__(cls)
        explainer._begin(FromRecipe.of(prepared, days), loaded_from(prepared, days))
        background = days_job.of_version(prepared.recipe.version).fill.background
        # Not a database, since its password would travel with a pickle.
        explainer._places = [place for place in (days_job.input, background) if place and not place.sql]
        return explainer

    @classmethod
    def from_output(
        cls, output_path: str | os.PathLike[str], date: dt.date | str | None = None, *, version: str | None = None
    ) -> Self:
        """Make one with the stored model, fill and reasons of a published day. The default day is the newest."""
        with storage_faults():
            origin, published = published_recipe(Store(locate(output_path)), as_date(date), version and str(version))
        explainer = cls.__new__(cls)
        loaded = origin.load(None)
        explainer._begin(origin, loaded)
        shown = loaded.input.output_columns if loaded.input.keys else loaded.input.keep
        if published:
            fields = [
                published.field(name).with_name(column) for column, name in shown.items() if name in published.names
            ]
            explainer._columns = pa.schema(fields)
        return explainer

    def _begin(self, origin: Origin, loaded: Loaded) -> None:
        loaded.explainer.prepare()
        self._origin = origin
        self._fits = loaded.explainer.fits.frozen()
        self._token = uuid.uuid4().hex
        self._in_this_process: Loaded | None = loaded
        self._columns: pa.Schema | None = None  # of the keys and the kept columns
        self._places: list[Data] = []  # whose files may tell those

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_in_this_process": None}

    @property
    def _loaded(self) -> Loaded:
        if self._in_this_process is None:
            with _loading:
                self._in_this_process = _recent.pop(self._token, None) or self._origin.load(self._fits)
                _recent[self._token] = self._in_this_process
                while len(_recent) > KEPT_EXPLAINERS:
                    _recent.popitem(last=False)
        return self._in_this_process

    def explain(self, rows: Any) -> Explanation:
        """Return the `Explanation` of some rows, or raise BadRow if one cannot be explained.

        `rows` is as for `shapjobs.explain`, or a mapping for one row. `explainer(rows)` does the same.
        """
        return _explanation(self._loaded, UserRows.of(rows, "rows"), _index_of(rows))

    def __call__(self, rows: Any) -> Explanation:
        return self.explain(rows)

    def map_batches(self, batches: Iterable[Any], table: str = "explanations") -> Iterator[pa.RecordBatch]:
        """Take Arrow batches of rows, and yield batches of `explanations`, `reasons`, `interactions` or `rejected`.

        Bad rows are left out, up to the job's `input.bad_rows` of all the batches. Past that, it raises BadRow at the
        end, or at once where none is allowed.
        """
        loaded = self._loaded
        allowed = loaded.input.bad_rows.max_fraction
        count = rejected = 0
        first = _first_row_number()
        first_fault = None
        for batch in batches:
            rows = passed(loaded, UserRows.of(batch, "rows"))
            found = explained(loaded, rows, first + count)
            if found.problems:
                first_fault = first_fault or bad_row(loaded, rows, found, first + count)
                if not allowed:
                    raise first_fault
            lines = table_of(table, loaded, rows.table, found, first + count)
            # A reader learns the columns from a batch, so it gets one even if there are no lines.
            yield from lines.to_batches() or [pa.RecordBatch.from_pylist([], lines.schema)]
            count += len(rows.table)
            rejected += len(found.problems)
        if first_fault and rejected > allowed * count:
            first_fault.add_note(f"{rejected:,} of {count:,} rows are bad, which is more than input.bad_rows allows.")
            raise first_fault

    def schema(self, table: str = "explanations", rows: pa.Schema | None = None) -> pa.Schema:
        """Return the Arrow schema of what `map_batches` yields.

        `rows` is the schema of the batches that you will pass, and gives the types of the job's keys. Without it, those
        come from the published day, or from the job's files. A job that reads from a database needs it.
        """
        loaded = self._loaded
        known = rows or self._known_columns()
        names = [name for name in dict.fromkeys([*loaded.input.keys, *loaded.input.keep]) if name in known.names]
        identity = pa.schema([known.field(name) for name in names]).empty_table()
        return table_of(table, loaded, identity, loaded.explainer.no_rows()).schema

    def _known_columns(self) -> pa.Schema:
        spec = self._loaded.input
        if self._columns is not None or not (spec.keys or spec.keep):
            return self._columns or pa.schema([])
        for place in self._places:
            with suppress(OSError, ShapjobsError):
                source = open_source(place)
                newest = dict(list(all_files(source).items())[-1:])
                return open_dataset(source, newest).schema(
                    dict.fromkeys(spec.output_columns if spec.keys else spec.keep, "")
                )
        raise JobRefused(
            f"the types of {listed([*spec.keys, *spec.keep])} are unknown. Pass the rows' schema as `rows`."
        )


def explain(
    model: Any,
    rows: Any,
    fill: KindOrSection | None = None,
    *,
    background: Any = None,
    method: KindOrSection = "auto",
    players: Mapping[str, Any] | None = None,
    interactions: bool = False,
    reasons: Mapping[str, Any] | None = None,
    **model_keys: Any,
) -> Explanation:
    """Explain rows in memory, once. To explain again and again, make an `Explainer`.

    model: a fitted model, or the path of a saved one.
    rows: a pandas or Polars frame, an Arrow table or a Series, bound by name; or an array, a sparse matrix or lists,
        in the model's order.
    fill, method: the job file's section as a mapping, or just its `kind`. There is no default fill.
    background: rows like `rows`, or a path. It may also stand inside `fill`.
    players, reasons: the job file's sections.
    interactions: whether to work out every pair's interaction too.
    model_keys: any key of the job file's `model` section, such as `features` or `missing`.
    """
    arguments = Arguments(model, fill, background, method, players, interactions, reasons, model_keys)
    given = UserRows.of(rows, "rows")
    return _explanation(FromObjects(arguments.with_saved_models()).load(None, given), given, _index_of(rows))


def _first_row_number() -> int:
    """Return 0 or, in Spark, a number for the partition's first row as `monotonically_increasing_id` has it."""
    task = sys.modules.get("pyspark.taskcontext")
    context = task and task.TaskContext.get()
    return context.partitionId() << 33 if context else 0


def _index_of(rows: Any) -> Any:
    """Return the index of a pandas frame, or None for any other kind of rows."""
    return getattr(rows, "index", None) if hasattr(rows, "columns") else None


def _explanation(loaded: Loaded, rows: UserRows, index: Any) -> Explanation:
    given = passed(loaded, rows)
    found = explained(loaded, given)
    if found.problems:
        raise bad_row(loaded, given, found)
    return explanation_of(loaded, given.table, found, index)
