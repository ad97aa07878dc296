"""A whole job, and its short sections. Each class is one section of the job file."""

import datetime as dt
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shapjobs.config.data import InputSpec
from shapjobs.config.fill import FillSpec
from shapjobs.config.model import ModelSpec
from shapjobs.config.monitoring import MonitorSpec, ReasonsSpec
from shapjobs.config.operations import ClusterSpec, ScheduleSpec
from shapjobs.config.section import Address, Names, Section
from shapjobs.errors import JobRefused

MAX_SAMPLES = 10_000_000


class PlayersSpec(Section):
    groups: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    """Columns that enter a coalition together and get one credit."""
    links: list[tuple[str, str]] | None = None
    """The pairs of players that can cooperate. They must connect all players."""


class InteractionsSpec(Section):
    top: Literal["all"] | Annotated[int, Field(gt=0)]
    """How many of each row's pairs to write, the strongest first."""


class MethodSpec(Section):
    kind: Literal["auto", "tree", "additive", "exact", "sampled"] = "auto"
    seed: int = Field(0, ge=0, lt=2**63)
    samples: int | None = Field(None, gt=0, le=MAX_SAMPLES)
    """Random orders for each row. The default is 400, or as few as give the same error."""
    target_std_error: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Go on until every standard error of the row is at most this."""
    max_samples: int | None = Field(None, gt=0, le=MAX_SAMPLES)
    """Where a row stops short of its target. The default is 20,000."""
    memory_mb: int = Field(512, ge=1)
    """What one worker may keep of the tree solver's tables. The rest are rebuilt for each batch."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.samples and (self.target_std_error or self.max_samples):
            raise ValueError("give either `samples`, or `target_std_error` with `max_samples`")
        if self.max_samples and not self.target_std_error:
            raise ValueError("`max_samples` needs a `target_std_error`; for a fixed number, write `samples`")
        return self


class MirrorSpec(Section):
    format: Literal["delta"] = "delta"
    path: Address


class OutputSpec(Section):
    path: Address
    layout: Literal["nested", "wide"] = "nested"
    mirror: MirrorSpec | None = None
    """Each table also as a Delta table, at <path>/<table>."""
    keep_days: int | None = Field(None, gt=0, le=36_600)
    """How many days of the row-level tables to keep. The other tables stay."""
    keep_replaced_days: int | None = Field(None, ge=0, le=36_600)
    """For how many days after they were replaced to keep a day's earlier rows. The default is for ever."""


class Job(Section):
    """A shapjobs job."""

    name: str = Field(min_length=1, max_length=100)
    input: InputSpec
    model: ModelSpec
    fill: FillSpec
    """What stands in for a missing input. There is no default."""
    method: MethodSpec = MethodSpec()
    players: PlayersSpec = PlayersSpec()
    interactions: Annotated[
        InteractionsSpec | None,
        BeforeValidator(
            lambda given: {"top": given} if given == "all" else given, InteractionsSpec | Literal["all"] | None
        ),
    ] = None
    output: OutputSpec
    monitor: MonitorSpec = MonitorSpec()
    reasons: ReasonsSpec | None = None
    cluster: ClusterSpec = ClusterSpec()
    schedule: ScheduleSpec = ScheduleSpec()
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
        job._file, job._dated_models = file, tuple(dated_models)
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
