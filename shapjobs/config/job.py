"""Defines a whole job: its settings, and where and when it runs."""

import datetime as dt
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from shapjobs.config.data import Background, InputSpec
from shapjobs.config.database import DatabaseUri
from shapjobs.config.fill import FillSpec
from shapjobs.config.model import VERSION, ModelSpec
from shapjobs.config.monitoring import MonitorSpec
from shapjobs.config.operations import ClusterSpec, ScheduleSpec
from shapjobs.config.section import Address, Section
from shapjobs.config.settings import OutputSettings, Settings
from shapjobs.errors import JobRefused


class MirrorSpec(Section):
    format: Literal["delta", "sql"] = "delta"
    """Delta tables in a folder, or flat tables in a database."""
    path: Address = ""
    """For delta: the folder. Each table is at <path>/<table>."""
    uri: DatabaseUri | None = None
    """For sql: the database, as postgresql://user:password@host/database."""
    namespace: str | None = Field(None, alias="schema", min_length=1)
    """For sql: the schema that gets the tables. It is created if need be."""

    @model_validator(mode="after")
    def _keys_of_its_format(self) -> Self:
        has_path_uri_schema = ("path" in self.model_fields_set, bool(self.uri), bool(self.namespace))
        if has_path_uri_schema != ((False, True, True) if self.format == "sql" else (True, False, False)):
            raise ValueError("needs either a `path`, or `format: sql` with a `uri` and a `schema`")
        return self


class OutputSpec(OutputSettings):
    path: Address
    """A folder for this job alone."""
    mirror: MirrorSpec | None = None
    """Keeps a copy of each table in Delta Lake or in a database."""
    keep_days: int | None = Field(None, gt=0, le=36_600)
    """How many days of the row-level tables to keep. The other tables stay."""
    keep_replaced_days: int | None = Field(None, ge=0, le=36_600)
    """For how many days after they were replaced to keep a day's earlier rows. The default is for ever."""


class Job(Settings):
    """Describes a whole shapjobs job."""

    name: str = Field(min_length=1, max_length=100)
    """Names the runs and the Prefect deployment. The default is the job file's name, or `job` for a mapping."""
    input: InputSpec
    """The rows to explain."""
    model: ModelSpec
    """The model, or a list, each with the date `from` which it applies. Each may have a `fill` and `reasons`."""
    fill: FillSpec
    """What stands in for a missing input. There is no default."""
    output: OutputSpec
    """Where the tables are published."""
    monitor: MonitorSpec = MonitorSpec()
    """Summaries and drift alerts."""
    cluster: ClusterSpec = ClusterSpec()
    """Where the work runs. The default is every core of this machine."""
    schedule: ScheduleSpec = ScheduleSpec()
    """When `serve` and `deploy` run the job."""
    _file: str | None = None
    _entries: tuple[tuple[dt.date, "Job"], ...] = ()  # for a list of models: each first day, and its job
    _is_listed: bool = False
    _has_own_reasons: bool = False

    @property
    def file(self) -> str | None:
        """Return the job file's absolute path, or None for a job that was a mapping."""
        return self._file

    @property
    def lists_models(self) -> bool:
        """Say whether `model` was a list. This job then has the last entry's model, fill and reasons."""
        return self._is_listed

    @property
    def has_own_reasons(self) -> bool:
        """Say whether this model's entry states its `reasons`, and does not just take the job's."""
        return self._has_own_reasons

    @property
    def entries(self) -> list["Job"]:
        """Return the job once for each of its models, with that model's own fill and reasons."""
        return [entry for _, entry in self._entries] or [self]

    @property
    def backgrounds(self) -> list[Background]:
        return [entry.fill.background for entry in self.entries if entry.fill.background]

    @property
    def has_background_by_version(self) -> bool:
        return self.fill.background is not None and VERSION in self.fill.background.path

    @property
    def lacking_keys(self) -> list[str]:
        """Return a warning for each omitted key without which a later run may fail."""
        if self.input.retention_days or not self.input.date_column:
            return []
        return [
            "the job has no input.retention_days, so a day whose input loses rows will fail. Write how many days the "
            "input keeps whole, or `forever`."
        ]

    def as_entry(self, file: str | None, is_listed: bool, has_own_reasons: bool) -> Self:
        """Return a copy that records its job file, whether its model is one of a list, and if that has `reasons`."""
        job = self.model_copy()
        job._file, job._is_listed, job._has_own_reasons = file, is_listed, has_own_reasons
        return job

    def with_entries(self, entries: Sequence[tuple[dt.date, "Job"]]) -> Self:
        """Return this job with a list of models, each with its first day."""
        job = self.model_copy()
        job._entries = tuple(entries)
        return job

    def on(self, date: dt.date | None) -> "Job":
        """Return the job with the model, fill and reasons that apply on a date. None means the last listed model."""
        begun = [entry for first, entry in self._entries if first <= (date or dt.date.max)]
        if self._entries and not begun:
            raise JobRefused(
                f"no model is listed for days before {self._entries[0][0]}. Remove the first one's `from`."
            )
        return begun[-1] if begun else self

    def of_version(self, version: str | None) -> Self:
        """Return the job with `version` substituted for {version} in the paths of its model and its background."""
        if version is None:
            return self
        fill = self.fill
        if fill.background:
            background = fill.background.model_copy(update={"path": fill.background.path.replace(VERSION, version)})
            fill = fill.model_copy(update={"background": background})
        return self.model_copy(update={"model": self.model.of_version(version), "fill": fill})

    def date_range_of_model(self, date: dt.date) -> tuple[dt.date, dt.date] | None:
        """Return the first and last day of the listed model that applies on `date`, or None if there is one model."""
        firsts = [first for first, _ in self._entries]
        if len(firsts) < 2:
            return None
        last = min((first - dt.timedelta(1) for first in firsts if first > date), default=dt.date.max)
        return max(first for first in firsts if first <= date), last

    @model_validator(mode="after")
    def _versioned_background_needs_column(self) -> Self:
        if self.has_background_by_version and not self.model.version_column:
            raise ValueError(f"{VERSION} in the path of fill.background needs a model.version_column")
        return self

    @model_validator(mode="after")
    def _keep_days_needs_days(self) -> Self:
        if self.output.keep_days and not self.input.date_column:
            raise ValueError("output.keep_days needs a daily job. Set input.date_column or input.date_from")
        return self
