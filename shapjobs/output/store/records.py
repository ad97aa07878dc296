"""Defines everything that is stored as JSON under `state/`. A change to these types needs a step in `migrations`."""

import datetime as dt
import json
import uuid
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError

from shapjobs.common.fingerprint import fingerprint, object_id
from shapjobs.common.partition import Partition
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.output.store.migrations import FORMAT_VERSION, migrated
from shapjobs.storage.location import Location

FEW_VERSIONS = 16  # in a day. Each of so many models gets all the care that a single one does

_CHECKSUM = b',"checksum":"'
_CURRENT = b'{"format_version":%d,' % FORMAT_VERSION


def _partition(name: Any) -> Partition:
    if partition := Partition.parse(str(name)):
        return partition
    raise ValueError("is not a partition")


# These become parts of paths, so a damaged record must not be able to point outside the output.
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Spans = tuple[tuple[int, int, int], ...]
StoredPartition = Annotated[Partition, PlainValidator(_partition), PlainSerializer(str, str)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Versioned(Record):
    """Represents a record that has a file of its own, with a format's version and a checksum."""

    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        """Return the record as JSON with a checksum, since damage can leave it valid and wrong."""
        return _sealed(self.model_dump_json(by_alias=True).encode().removesuffix(b"}"))

    @classmethod
    def load(cls, location: Location) -> Self:
        content = location.read_bytes()
        try:
            if content.startswith(_CURRENT) and _is_sealed(content):
                return cls.model_validate_json(content)
            return cls.model_validate(migrated(_older_fields(content, location)))
        except ValidationError as error:  # its checksum is right, so it is as some release wrote it
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise JobRefused(
                f"{location} was written by a later shapjobs: this one does not understand its {key}. Upgrade shapjobs."
            ) from None


def _sealed(fields: bytes) -> bytes:
    """Close some JSON with a checksum of the bytes before it, which is quick to check for years of days."""
    return b'%b%b%b"}' % (fields, _CHECKSUM, object_id(fields).encode())


def _older_fields(content: bytes, location: Location) -> dict[str, Any]:
    """Parse and check a record that is not of this format. Up to format 2, a checksum is of the parsed fields."""
    try:
        fields = json.loads(content)
        version = fields["format_version"]
        if version > FORMAT_VERSION:
            raise JobRefused(
                f"{location} has format_version {version}, and this shapjobs reads up to "
                f"{FORMAT_VERSION}. Upgrade shapjobs."
            )
        checksum = fields.pop("checksum")
        if not (checksum == fingerprint(fields) if version <= 2 else _is_sealed(content)):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise RunFailed(f"{location} is damaged. Restore it, or delete it and run the job again.") from None
    return fields


def _is_sealed(content: bytes) -> bool:
    return content == _sealed(content.rpartition(_CHECKSUM)[0])


class StoredFile(Record):
    name: Name
    rows: int
    size: int
    sha256: str
    first_name: Name | None = None  # under which it was published, if an erasure has written it again since

    @property
    def identity(self) -> str:
        return self.first_name or self.name


Tables = dict[Name, list[StoredFile]]


def files_of(*all_tables: Tables) -> list[tuple[str, StoredFile]]:
    """List every file with the name of its table."""
    return [(table, file) for tables in all_tables for table, files in tables.items() for file in files]


class Replaced(Record):
    """Holds what one commit took out of a day's tables. Its files are in `state/history`."""

    at: dt.datetime
    why: str
    generation: int  # the last that had these files
    tables: Tables

    @property
    def size(self) -> int:
        return sum(file.size for files in self.tables.values() for file in files)


class FrozenModel(Record):
    """Holds a model's frozen files. Its fields are those of the same names in `Recipe`."""

    model_id: Name
    origin: str | None
    model_uri: str | None
    in_place: bool = False
    helpers_id: Name | None = None


class Meaning(Record):
    """Holds what a model's score stands for. A cut-off or an adverse direction holds only where this is the same."""

    scale: str
    scored_class: str | None  # of a binary classifier

    def __str__(self) -> str:
        return f"{self.scale} of the class {self.scored_class!r}" if self.scored_class else self.scale


class Recipe(Record):
    """Holds all that decides a result apart from the input rows. Ids name files in `state/objects`."""

    settings: dict[str, Any]  # the job's keys, as config/settings.py writes and reads them
    model_id: Name
    background_id: Name | None
    fill_id: str
    other_fill_id: str | None = None  # the same fill's, with interactions if it has none and without if it has them
    outputs: list[str]
    players: dict[str, list[str]]  # the features of each
    origin: str | None = None  # where a model's file was, for one that runs code
    answers: list[float] = []  # some predictions of a model that runs code, which may rest on more than its file
    in_place: bool = False  # up to format 3, a model could use files beside `origin` that the job did not list
    helpers_id: Name | None = None  # the modules among those, which were frozen apart from it
    model_uri: str | None = None  # in a registry, with its alias resolved
    minus: FrozenModel | None = None
    background_snapshot: str | None = None
    version: str | None = None  # the value of model.version_column whose rows this recipe is for
    meaning: Meaning | None = None  # up to format 4, only the frozen model can tell
    background_keys_id: Name | None = None  # the background's key and kept columns, by which `forget` finds a row
    categorical: list[str] = []  # the features whose values the model does not take as quantities

    @property
    def row_model_id(self) -> str:
        """Return the `model_id` that its rows carry."""
        return fingerprint(self.model_id, self.minus.model_id) if self.minus else self.model_id

    @property
    def lines_a_row(self) -> int:
        """Say how many lines each of its rows has in `explanations`."""
        return min(self.settings.get("output", {}).get("top_classes") or len(self.outputs), len(self.outputs))

    @property
    def object_ids(self) -> list[str]:
        ids = [name for model in (self, self.minus) if model for name in (model.model_id, model.helpers_id)]
        return list(filter(None, [*ids, self.background_id]))


def new_run_id(time: dt.datetime) -> str:
    return f"{time:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


class Counts(Record):
    """Says how many rows were read, and what became of them."""

    read: int = 0
    explained: int = 0
    filtered: int = 0
    rejected: int = 0
    stopped_short: int = 0  # among those explained
    waiting: int = 0  # for their labels
    reasons: ReasonCounts = ReasonCounts()

    @property
    def of_rows(self) -> dict[str, int]:
        return {f"rows_{name}": count for name, count in self if name != "reasons"}

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: getattr(self, name) + getattr(other, name) for name in Counts.model_fields})


class Work(Versioned):
    """Describes the frozen plan of one day's run. Workers get its address and a shard's number, nothing else."""

    job: str
    run_id: Name
    partition: StoredPartition
    generation: int
    started_at: dt.datetime
    recipes: list[Recipe]  # one for each model
    fits_ids: list[Name | None]  # likewise. Without one, a worker fits what the model needs
    unusable: dict[str, str] = {}  # why, for each version whose model could not be loaded
    version_groups: int = 1  # a shard takes only the models whose place equals its own number, modulo this
    wide_columns: list[str] = []  # of `explanations`, where its models' differ
    versions: dict[str, str]
    rebuilds: list[str] = []  # if any, only these tables are made, from the rows of the generation before
    input_root: str
    input_notes: dict[str, Any]  # what else a worker needs to read the files
    input_snapshot: str | None
    rows_without_day: int | None  # in the whole input, where days come from its columns
    digests_rows: bool
    erasures: list[Name]  # whose keys are left out
    input_id: str  # from the files' names, sizes and versions
    input_schema: str
    files: list[tuple[str, int, str, tuple[int, ...], Spans | None, int | None]]  # as in sources/dataset.py
    shards: list[list[tuple[int, int, int]]]  # pieces: a file's number, and the rows from and to


class ModelTotals(Record):
    """Holds what one model did in a shard."""

    counts: Counts
    parts: dict[Name, str]  # of the tables that the driver merges
    method: str | None = None


class Receipt(Versioned):
    """Holds what a worker returns for a shard, and leaves beside its files so that a later run can resume."""

    shard: int
    models: dict[int, ModelTotals]  # by their places among the recipes, for those that had any rows
    row_hashes: int  # their sum, if the plan asks for it
    files: dict[Name, StoredFile]  # by table
    first_rejection: str | None
    seconds: dict[str, float]
    peak_memory: int

    @property
    def counts(self) -> Counts:
        return sum((model.counts for model in self.models.values()), Counts())

    def without_parts(self) -> "Receipt":
        """Return the receipt with only the counts of all models together. The rest is nearly all of its size."""
        return self.model_copy(update={"models": {0: ModelTotals(counts=self.counts, parts={})}})


class Failure(Versioned):
    """Holds what a day's last run was to do and why it failed, for `status`."""

    recipes: list[Recipe]
    input_id: str
    cause: str


class Heading(Versioned):
    """Holds what a manifest says of its day, apart from the lists of files. The index keeps it for every day."""

    partition: StoredPartition
    generation: int
    run_id: Name
    published_at: dt.datetime
    recipes: list[Recipe]  # one for each model version among its rows
    unusable: dict[str, str] = {}  # why, for each version whose model could not be loaded and whose rows were rejected
    input_id: str
    input_digest: str | None  # of the files' content, where the input was small enough to read for it
    input_columns: list[str] = []  # if any, the digest is of the rows in these columns instead
    input_snapshot: str | None = None
    early: bool = False  # whether it was explained before its date
    counts: Counts
    alerts: dict[str, str] = {}  # the cause for each feature
    input_changes: dict[str, str] = {}  # what has happened to the inputs of those features, where that is known
    drift_note: str | None = None
    expired: bool = False  # then its row-level tables are gone
    staging: Name  # where the files are until they have been installed

    @property
    def recipe(self) -> Recipe:
        """Return the first recipe, which speaks for all in whatever does not depend on the model."""
        return self.recipes[0]

    @property
    def object_ids(self) -> list[str]:
        return [name for recipe in self.recipes for name in recipe.object_ids]

    def mark_with(self, input_id: str) -> str:
        """Return what an `InputNote` holds for this day's rows and those input files."""
        return fingerprint(self.run_id, input_id)[:16]


class Manifest(Heading):
    """Describes one generation of one day. Creating it is the commit: the highest generation is the truth."""

    baseline: dict[str, str] = {}  # a fingerprint of each day that `drift` was compared with
    work_seconds: float | None = None  # of all its shards. Up to format 4, only `runs` says
    tables: Tables
    history: list[Replaced] = []  # the oldest first. output/store/history.py gives the whole of it
    history_from: int | None = None  # the first generation whose `history` comes before this one's, if any does

    @property
    def history_goes_on(self) -> dict[str, Any]:
        """Return the fields by which the next generation takes over this one's history without repeating it."""
        return {"history": [], "history_from": self.history_from or (self.generation if self.history else None)}

    def successor(self, staging: str, **changes: Any) -> "Manifest":
        """Return the next generation, of the same run's rows."""
        changes |= {"generation": self.generation + 1, "staging": staging, "published_at": self.time_after()}
        return self.model_copy(update=self.history_goes_on | changes)

    def time_after(self) -> dt.datetime:
        """Return the present, or just after this manifest's time if this machine's clock is behind its publisher's."""
        return max(dt.datetime.now(dt.UTC), self.published_at + dt.timedelta(microseconds=1))


class Owner(Versioned):
    """Holds the job that last wrote to an output."""

    name: str
    file: str | None  # from the output, if both are on a disk. None for a job that was given as a mapping


class InputNote(Versioned):
    """Holds what runs have found out about input files that are not those which were explained. It may be lost."""

    # Each is by day, and holds a fingerprint of the day's run and of the files.
    same_rows: dict[str, str] = {}
    no_row_lost: dict[str, str] = {}
