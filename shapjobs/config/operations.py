"""Defines where and when a job runs. Nothing here changes a result, and nothing here is stored."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, model_validator

from shapjobs.config.section import Address, Section, Zone
from shapjobs.config.text import typed


class Tls(Section):
    ca_file: Address
    """The certificate of the authority."""
    cert: Address
    """The client's certificate."""
    key: Address | None = None
    """Not needed if the certificate's file holds it."""


class Adapt(Section):
    minimum: int = Field(0, ge=0)
    """The fewest workers."""
    maximum: int = Field(gt=0)
    """The most workers."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.minimum > self.maximum:
            raise ValueError("`minimum` is above `maximum`")
        return self


class ClusterSpec(Section):
    executor: Literal["dask", "serial"] = "dask"
    """serial runs every shard in the calling thread, with no cluster, as a debugger needs."""
    worker_memory: ByteSize | None = None
    """What each worker has, such as 4GB. A job that needs more is refused. On this machine it is known."""
    workers: int | None = Field(None, gt=0)
    """How many workers to start. On this machine the default is one for each core."""
    address: str | None = None
    """A running Dask scheduler."""
    tls: Tls | None = None
    """The files with which to reach a scheduler at a tls:// address."""
    manager: str | None = Field(None, alias="class", pattern=r"^\w+(\.\w+)*[.:]\w+$")
    """A Dask cluster manager, such as dask_gateway.GatewayCluster. It is started for the run and closed after it."""
    options: Annotated[dict[str, Any], AfterValidator(typed)] = Field({}, repr=False)
    """The keyword arguments of `class`."""
    adapt: Adapt | None = None
    """Let the number of workers follow the work."""
    shard_rows: int | None = Field(None, gt=0)
    """Rows in one task. The default follows from the measured cost of a row."""
    wait_seconds: float = Field(600, gt=0)
    """Fail when the cluster has had no workers for this long."""
    stall_seconds: float = Field(3600, gt=0)
    """Fail when no shard has finished for this long."""

    @property
    def is_local(self) -> bool:
        return not (self.address or self.manager)

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.executor == "serial" and (self.address or self.manager or self.workers):
            raise ValueError("the serial executor has no cluster: remove `address`, `class` and `workers`")
        if self.address and (self.manager or self.workers or self.adapt):
            raise ValueError("a cluster at an `address` is already running: remove `class`, `workers` and `adapt`")
        if bool(self.tls) != str(self.address).startswith("tls://") and (self.tls or self.address):
            raise ValueError("`tls` and an address that starts with tls:// go together")
        if (self.options or self.adapt) and not self.manager:
            raise ValueError("`options` and `adapt` need a `class`")
        if self.manager and bool(self.workers) == bool(self.adapt):
            raise ValueError("a `class` needs either `workers` or `adapt`")
        return self


def _valid_cron(cron: str) -> str:
    from croniter import croniter

    if not croniter.is_valid(cron):
        raise ValueError('is not a cron line. Write minute, hour, day, month and weekday, as in "0 2 * * *"')
    return cron


class ScheduleSpec(Section):
    cron: Annotated[str, Field(max_length=200), AfterValidator(_valid_cron)] | None = None
    """When to run, such as "0 2 * * *" for 02:00 every night."""
    timezone: Zone = "UTC"
    """The zone of `cron`, and of the day that a scheduled run takes."""
    lag_days: int = Field(0, ge=0, le=3660)
    """How many days back a scheduled run looks for its day. With 1, tonight's run explains yesterday."""
    lookback_days: int = Field(7, ge=0, le=3660)
    """How many earlier days a scheduled run checks for late or restated input."""
    retries: int = Field(2, ge=0, le=100)
    """How often a scheduled run is tried again after an error that may pass."""
    retry_delay_seconds: int = Field(300, ge=0, le=86_400)
    """The wait before each retry."""
