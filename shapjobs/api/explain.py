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

KEPT_EXPLAINERS = 4  # in each process's cache, since Spark unpickles an explainer anew for each task

_loading = threading.Lock()
_recent: OrderedDict[str, Loaded] = OrderedDict()  # unpickled explainers by token, the least recently used first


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
        self._set_up(origin, origin.load(fits=None))

    @classmethod
    def from_job(cls, job: JobSource, *, date: dt.date | str | None = None, version: str | None = None) -> Self:
        """Make an explainer with the model, fill and reasons of a job file or mapping.

        It reads no input, and writes nothing. Where the job lists its models by date, `date` says which is meant, and
        the default is today. Where it has a `version_column`, `version` does.
        """
        with storage_faults():
            whole_job = load_job(job)
            day = as_date(date) or whole_job.input.today()
            job_of_day, days = whole_job.on(day), whole_job.date_range_of_model(day)
            prepared = prepare_without_input(job_of_day, version and str(version))
        explainer = cls.__new__(cls)
        explainer._set_up(FromRecipe.of(prepared, days), loaded_from(prepared, days))
        background = job_of_day.of_version(prepared.recipe.version).fill.background
        # Not a database, since its password would travel with a pickle.
        explainer._schema_sources = [data for data in (job_of_day.input, background) if data and not data.sql]
        return explainer

    @classmethod
    def from_output(
        cls, output_path: str | os.PathLike[str], date: dt.date | str | None = None, *, version: str | None = None
    ) -> Self:
        """Make an explainer with the stored model, fill and reasons of a published day, by default the newest."""
        with storage_faults():
            origin, published = published_recipe(Store(locate(output_path)), as_date(date), version and str(version))
        explainer = cls.__new__(cls)
        loaded = origin.load(fits=None)
        explainer._set_up(origin, loaded)
        output_names = loaded.input.output_columns if loaded.input.keys else loaded.input.keep
        if published:
            fields = [
                published.field(name).with_name(column)
                for column, name in output_names.items()
                if name in published.names
            ]
            explainer._columns = pa.schema(fields)
        return explainer

    def _set_up(self, origin: Origin, loaded: Loaded) -> None:
        loaded.explainer.prepare()
        self._origin = origin
        self._fits = loaded.explainer.fits.frozen()
        self._token = uuid.uuid4().hex
        self._in_this_process: Loaded | None = loaded
        self._columns: pa.Schema | None = None  # the types of the keys and the kept columns, if known
        self._schema_sources: list[Data] = []  # the data sets from which those types may be read otherwise

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_in_this_process": None}

    @property
    def _loaded(self) -> Loaded:
        """Return the prepared explainer. After unpickling, take it from this process's cache or load it again."""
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
        return _explain_or_raise(self._loaded, UserRows.of(rows, "rows"), _index_of(rows))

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
        first_error = None
        for batch in batches:
            rows = passed(loaded, UserRows.of(batch, "rows"))
            result = explained(loaded, rows, first + count)
            if result.problems:
                first_error = first_error or bad_row(loaded, rows, result, first + count)
                if not allowed:
                    raise first_error
            lines = table_of(table, loaded, rows.table, result, first + count)
            # A reader learns the columns from a batch, so it gets one even if there are no lines.
            yield from lines.to_batches() or [pa.RecordBatch.from_pylist([], lines.schema)]
            count += len(rows.table)
            rejected += len(result.problems)
        if first_error and rejected > allowed * count:
            first_error.add_note(f"{rejected:,} of {count:,} rows are bad, which is more than input.bad_rows allows.")
            raise first_error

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
        """Return the types of the job's keys and kept columns, from the published day or the newest input file."""
        spec = self._loaded.input
        if self._columns is not None or not (spec.keys or spec.keep):
            return self._columns or pa.schema([])
        for data in self._schema_sources:
            with suppress(OSError, ShapjobsError):
                source = open_source(data)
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
    user_rows = UserRows.of(rows, "rows")
    loaded = FromObjects(arguments.with_saved_models()).load(fits=None, rows=user_rows)
    return _explain_or_raise(loaded, user_rows, _index_of(rows))


def _first_row_number() -> int:
    """Return the number of the first row: 0, or in Spark that of `monotonically_increasing_id` for this partition."""
    task = sys.modules.get("pyspark.taskcontext")
    context = task and task.TaskContext.get()
    return context.partitionId() << 33 if context else 0


def _index_of(rows: Any) -> Any:
    """Return the index of a pandas frame, or None for any other kind of rows."""
    return getattr(rows, "index", None) if hasattr(rows, "columns") else None


def _explain_or_raise(loaded: Loaded, rows: UserRows, index: Any) -> Explanation:
    passed_rows = passed(loaded, rows)
    result = explained(loaded, passed_rows)
    if result.problems:
        raise bad_row(loaded, passed_rows, result)
    return explanation_of(loaded, passed_rows.table, result, index)
