"""Everything that is stored as JSON under `state/`. Later releases must be able to read all of it."""

import datetime as dt
import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.storage.dataset import InputFile
from shapjobs.storage.location import Location
from shapjobs.storage.shards import Shard

FORMAT_VERSION = 1

# These become parts of paths, so a damaged record must not be able to point outside the output.
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Day = Annotated[str, Field(pattern=r"^\w[\w -]*=\d{4}-\d\d-\d\d$")] | None
"""A partition's folder, such as `date=2013-01-01`; None for a job without days."""


def as_date(date: dt.date | str | None) -> dt.date | None:
    if isinstance(date, dt.datetime):
        return date.date()
    try:
        return dt.date.fromisoformat(date) if isinstance(date, str) else date
    except ValueError:
        raise JobRefused(f"{date!r} is not a date. Write it as YYYY-MM-DD.") from None


def date_of(day: Day) -> dt.date | None:
    return dt.date.fromisoformat(day.rpartition("=")[2]) if day else None


def day_of(column: str | None, date: dt.date | None) -> Day:
    return f"{column}={date}" if column else None


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Versioned(Record):
    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        """With a checksum, since damage can leave a record valid and wrong."""
        fields = json.loads(self.model_dump_json(by_alias=True))
        return json.dumps(fields | {"checksum": fingerprint(fields)}).encode()

    @classmethod
    def load(cls, location: Location) -> Self:
        content = location.read_bytes()
        try:
            fields = json.loads(content)
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise JobRefused(
                    f"{location} has format_version {version}, and this shapjobs reads up to "
                    f"{FORMAT_VERSION}. Upgrade shapjobs."
                )
            if fields.pop("checksum") != fingerprint(fields):
                raise ValueError
        except (ValueError, KeyError, TypeError, RecursionError):
            raise RunFailed(f"{location} is damaged. Restore it, or delete it and run the job again.") from None
        try:
            return cls.model_validate(fields)
        except ValidationError as error:  # its checksum is right, so it is as some release wrote it
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise JobRefused(
                f"{location} was written by a later shapjobs: this one does not understand its {key}. Upgrade shapjobs."
            ) from None


class StoredFile(Record):
    name: Name
    rows: int
    size: int
    sha256: str


class Recipe(Record):
    """All that decides a result apart from the input rows. Ids name files in `state/objects`."""

    job: Job  # without its paths, cluster or schedule
    model_id: Name
    background_id: Name | None
    fill_id: str
    outputs: list[str]
    players: dict[str, list[str]]  # the features of each
    origin: str | None = None  # where a Python model's file was, for one that looks beside itself
    answers: list[float] = []  # some predictions of a model that runs code, which may rest on more than its file
    helpers_id: Name | None = None  # the modules that it imports from beside it, where the job lists no files

    def has_the_model_of(self, other: "Recipe") -> bool:
        """A day from before helpers were frozen has none to compare."""
        helpers = {self.helpers_id, other.helpers_id} - {None}
        return self.model_id == other.model_id and len(helpers) < 2


class Counts(Record):
    read: int = 0
    explained: int = 0
    filtered: int = 0
    rejected: int = 0
    stopped_short: int = 0  # among those explained

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: getattr(self, name) + getattr(other, name) for name in Counts.model_fields})


class Work(Versioned):
    """The frozen plan of one day's run. Workers get its address and a shard's number, nothing else."""

    run_id: Name
    day: Day
    generation: int
    started_at: dt.datetime
    recipe: Recipe
    fits_id: Name | None
    versions: dict[str, str]
    input_root: str
    input_id: str  # from the files' names, sizes and versions
    input_schema: str
    files: tuple[InputFile, ...]
    shards: list[Shard]


class Receipt(Versioned):
    """What a worker returns for a shard, and leaves beside its files so that a later run can resume."""

    shard: int
    counts: Counts
    files: dict[Name, StoredFile]  # by table
    first_rejection: str | None
    summary: str
    seconds: dict[str, float]
    peak_memory: int


class Manifest(Versioned):
    """One generation of one day. Creating it is the commit: the highest generation is the truth."""

    day: Day
    generation: int
    run_id: Name
    published_at: dt.datetime
    recipe: Recipe
    input_id: str
    input_digest: str | None  # of the files' content, where the input was small enough to read for it
    counts: Counts
    baseline: dict[str, str]  # a fingerprint of each day that `drift` was compared with
    alerts: dict[str, str]  # the cause for each feature
    drift_note: str | None
    staging: Name  # where the files are until they have been installed
    tables: dict[Name, list[StoredFile]]
