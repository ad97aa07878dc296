"""A whole job: its settings, and where and when it runs. Each class is one section of the job file."""

import datetime as dt
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from shapjobs.config.data import InputSpec
from shapjobs.config.database import DatabaseUri
from shapjobs.config.fill import FillSpec
from shapjobs.config.model import ModelSpec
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
        given = ("path" in self.model_fields_set, bool(self.uri), bool(self.namespace))
        if given != ((False, True, True) if self.format == "sql" else (True, False, False)):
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
    """A shapjobs job."""

    name: str = Field(min_length=1, max_length=100)
    """Names the runs and the Prefect deployment. The default is the job file's name."""
    input: InputSpec
    """The rows to explain."""
    model: ModelSpec
    """The model. It may also be a list of models, each with the date `from` which it applies."""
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
    _dated_models: tuple[tuple[dt.date, ModelSpec], ...] = ()

    @property
    def file(self) -> str | None:
        """The job file's whole path."""
        return self._file

    @property
    def dated_models(self) -> tuple[tuple[dt.date, ModelSpec], ...]:
        """Where `model` was a list: each one with its first day. `model` itself is then the last."""
        return self._dated_models

    def loaded_from(self, file: str | None, dated_models: Sequence[tuple[dt.date, ModelSpec]]) -> Self:
        job = self.model_copy()
        job._file = file
        job._dated_models = tuple(dated_models)
        return job

    def on(self, date: dt.date | None) -> Self:
        """With the model that is listed for that day."""
        if not (self.dated_models and date):
            return self
        models = [model for first, model in self.dated_models if first <= date]
        if not models:
            raise JobRefused(
                f"no model is listed for days before {self.dated_models[0][0]}. Remove the first one's `from`."
            )
        return self.model_copy(update={"model": models[-1]})

    @model_validator(mode="after")
    def _days_to_keep(self) -> Self:
        if self.output.keep_days and not self.input.date_column:
            raise ValueError("output.keep_days needs a daily job. Set input.date_column or input.date_from")
        return self
