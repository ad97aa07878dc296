"""Defines the plans, receipts, manifests and other records that are stored as JSON under `state/`.

A change to these types needs a step in `migrations`.
"""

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

FEW_VERSIONS = 16  # A day with more model versions than this takes shortcuts, and holds few of its models at once.

_CHECKSUM = b',"checksum":"'
_CURRENT_PREFIX = b'{"format_version":%d,' % FORMAT_VERSION


def _parse_partition(name: Any) -> Partition:
    if partition := Partition.parse(str(name)):
        return partition
    raise ValueError("is not a partition")


# Names and partitions become parts of paths, so a damaged record must not be able to point outside the output.
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Spans = tuple[tuple[int, int, int], ...]
StoredPartition = Annotated[Partition, PlainValidator(_parse_partition), PlainSerializer(str, str)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Versioned(Record):
    """Stores a record in a file of its own, with a format version and a checksum."""

    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        """Return the record as JSON with a checksum, since a damaged file may still be valid JSON."""
        return _append_checksum(self.model_dump_json(by_alias=True).encode().removesuffix(b"}"))

    @classmethod
    def load(cls, location: Location) -> Self:
        content = location.read_bytes()
        try:
            if content.startswith(_CURRENT_PREFIX) and _has_valid_checksum(content):
                return cls.model_validate_json(content)
            return cls.model_validate(migrated(_parse_other_format(content, location)))
        except ValidationError as error:  # The checksum is right, so the file is not damaged.
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise JobRefused(
                f"{location} was written by a later shapjobs: this one does not understand its {key}. Upgrade shapjobs."
            ) from None


def _append_checksum(fields: bytes) -> bytes:
    """Close an open JSON object with a checksum of its bytes, which is quicker to check than one of parsed fields."""
    return b'%b%b%b"}' % (fields, _CHECKSUM, object_id(fields).encode())


def _parse_other_format(content: bytes, location: Location) -> dict[str, Any]:
    """Parse a record that cannot be loaded directly, and raise if it is damaged or of a newer format.

    Up to format 2, the checksum covers the parsed fields and not the bytes.
    """
    try:
        fields = json.loads(content)
        version = fields["format_version"]
        if version > FORMAT_VERSION:
            raise JobRefused(
                f"{location} has format_version {version}, and this shapjobs reads up to "
                f"{FORMAT_VERSION}. Upgrade shapjobs."
            )
        checksum = fields.pop("checksum")
        if not (checksum == fingerprint(fields) if version <= 2 else _has_valid_checksum(content)):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise RunFailed(f"{location} is damaged. Restore it, or delete it and run the job again.") from None
    return fields


def _has_valid_checksum(content: bytes) -> bool:
    return content == _append_checksum(content.rpartition(_CHECKSUM)[0])


class StoredFile(Record):
    name: Name
    rows: int
    size: int
    sha256: str
    first_name: Name | None = None  # the name that it was first published under, if an erasure has rewritten it

    @property
    def identity(self) -> str:
        """Return the name by which every generation knows this file, even after an erasure has rewritten it."""
        return self.first_name or self.name


Tables = dict[Name, list[StoredFile]]


def files_of(*all_tables: Tables) -> list[tuple[str, StoredFile]]:
    """List every file with the name of its table."""
    return [(table, file) for tables in all_tables for table, files in tables.items() for file in files]


class Replaced(Record):
    """Lists the files that one commit took out of a day's tables. They are kept in `state/history`."""

    at: dt.datetime
    why: str
    generation: int  # the last generation that had these files
    tables: Tables

    @property
    def size(self) -> int:
        return sum(file.size for files in self.tables.values() for file in files)


class FrozenModel(Record):
    """Identifies a model's frozen files. Each field means the same as its namesake in `Recipe`."""

    model_id: Name
    origin: str | None
    model_uri: str | None
    in_place: bool = False
    helpers_id: Name | None = None


class Meaning(Record):
    """Says what a model's score stands for. A cut-off or an adverse direction is valid for one meaning only."""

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
    other_fill_id: str | None = None  # the id that this fill would have with interactions switched the other way
    outputs: list[str]
    players: dict[str, list[str]]  # the features of each player
    origin: str | None = None  # the original path of the model's file, if the model runs code
    answers: list[float] = []  # sample predictions, to detect a change in what a model that runs code depends on
    in_place: bool = False  # up to format 3, a model could use files beside `origin` that the job did not list
    helpers_id: Name | None = None  # the modules among those unlisted files, which were frozen separately
    model_uri: str | None = None  # in a registry, with its alias resolved
    minus: FrozenModel | None = None
    background_snapshot: str | None = None
    version: str | None = None  # the value of model.version_column whose rows this recipe is for
    meaning: Meaning | None = None  # None up to format 4, where it comes from the frozen model
    background_keys_id: Name | None = None  # the background's key and kept columns, by which `forget` finds a row
    categorical: list[str] = []  # the features that the model treats as categories

    @property
    def row_model_id(self) -> str:
        """Return the `model_id` that this recipe's rows carry, which also covers any `model.minus`."""
        return fingerprint(self.model_id, self.minus.model_id) if self.minus else self.model_id

    @property
    def lines_per_row(self) -> int:
        """Return the number of lines in `explanations` for each input row: one for each output that is written."""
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
    stopped_short: int = 0  # These rows also count as explained.
    waiting: int = 0  # rows whose labels have not arrived yet
    reasons: ReasonCounts = ReasonCounts()

    @property
    def of_rows(self) -> dict[str, int]:
        """Return the row counts under their column names in `runs`, such as `rows_read`."""
        return {f"rows_{name}": count for name, count in self if name != "reasons"}

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: getattr(self, name) + getattr(other, name) for name in Counts.model_fields})


class Work(Versioned):
    """Holds the frozen plan of one day's run. A worker is sent its address, and loads it from staging."""

    job: str
    run_id: Name
    partition: StoredPartition
    generation: int
    started_at: dt.datetime
    recipes: list[Recipe]  # one for each model
    fits_ids: list[Name | None]  # each model's frozen `Fits`, or None if the worker must fit them itself
    unusable: dict[str, str] = {}  # the error for each version whose model could not be loaded
    version_groups: int = 1  # Shard s takes the recipes whose index equals s, modulo this number.
    wide_columns: list[str] = []  # all columns of a wide `explanations`, if the models' players may differ
    versions: dict[str, str]  # the driver's library versions, which a worker must match
    rebuilds: list[str] = []  # if any, only these tables are made, from the rows of the generation before
    input_root: str
    input_notes: dict[str, Any]  # what else a worker needs to read the files
    input_snapshot: str | None
    rows_without_day: int | None  # counted over the whole input, if days come from its columns
    digests_rows: bool  # whether workers hash the input rows, for the manifest's `input_digest`
    erasures: list[Name]  # the requests to forget whose keys are left out
    input_id: str  # from the files' names, sizes and versions
    input_schema: str
    files: list[tuple[str, int, str, tuple[int, ...], Spans | None, int | None]]  # the fields of each `InputFile`
    shards: list[list[tuple[int, int, int]]]  # each shard's pieces, as (index into `files`, first row, end row)


class ModelTotals(Record):
    """Holds one model's row counts and partial sums from a shard."""

    counts: Counts
    parts: dict[Name, str]  # each `MergedTable`'s partial sums, as its `to_text` writes them
    method: str | None = None


class Receipt(Versioned):
    """Holds what a worker returns for a shard, and leaves beside its files so that a later run can resume."""

    shard: int
    models: dict[int, ModelTotals]  # by index into the plan's recipes, for the models that had any rows
    row_hashes: int  # the sum of the input rows' hashes, if the plan has `digests_rows`
    files: dict[Name, StoredFile]  # by table
    first_rejection: str | None
    seconds: dict[str, float]
    peak_memory: int

    @property
    def counts(self) -> Counts:
        return sum((model.counts for model in self.models.values()), Counts())

    def without_parts(self) -> "Receipt":
        """Return the receipt without its partial sums, which are nearly all of its size, and with one total count."""
        return self.model_copy(update={"models": {0: ModelTotals(counts=self.counts, parts={})}})


class Failure(Versioned):
    """Holds what a day's last run was to do and why it failed, for `status`."""

    recipes: list[Recipe]
    input_id: str
    cause: str


class ManifestHeader(Versioned):
    """Holds what a manifest says of its day, apart from the lists of files. The index keeps it for every day."""

    partition: StoredPartition
    generation: int
    run_id: Name
    published_at: dt.datetime
    recipes: list[Recipe]  # one for each model version among its rows
    unusable: dict[str, str] = {}  # the error for each version whose model could not be loaded. Its rows are rejected
    input_id: str
    input_digest: str | None  # a hash of the input files' content, if they were small enough to read
    input_columns: list[str] = []  # if any, the digest is of the rows in these columns instead
    input_snapshot: str | None = None
    early: bool = False  # whether it was explained before its date
    counts: Counts
    alerts: dict[str, str] = {}  # the cause for each feature
    input_changes: dict[str, str] = {}  # what has happened to the inputs of those features, where that is known
    drift_note: str | None = None
    expired: bool = False  # True once the row-level tables have been deleted for their age
    staging: Name  # the folder that holds the files until they have been installed

    @property
    def recipe(self) -> Recipe:
        """Return the first recipe. Use it for settings that all model versions share."""
        return self.recipes[0]

    @property
    def object_ids(self) -> list[str]:
        return [name for recipe in self.recipes for name in recipe.object_ids]

    def mark_with(self, input_id: str) -> str:
        """Fingerprint this day's run together with some input files, as an `InputNote` stores it."""
        return fingerprint(self.run_id, input_id)[:16]


class Manifest(ManifestHeader):
    """Describes one generation of one day. Creating its file is the commit, and the highest generation is current."""

    baseline: dict[str, str] = {}  # a fingerprint of each day that `drift` was compared with
    work_seconds: float | None = None  # summed over the shards. None up to format 4, where only `runs` has it
    tables: Tables
    history: list[Replaced] = []  # the oldest first. output/store/history.py gives the whole of it
    history_from: int | None = None  # the generation at which the whole history begins, if that is an earlier one

    @property
    def history_goes_on(self) -> dict[str, Any]:
        """Return the fields by which the next generation takes over this one's history without repeating it."""
        return {"history": [], "history_from": self.history_from or (self.generation if self.history else None)}

    def successor(self, staging: str, **changes: Any) -> "Manifest":
        """Return the next generation's manifest with these changes. It keeps the run id."""
        changes |= {"generation": self.generation + 1, "staging": staging, "published_at": self.time_after()}
        return self.model_copy(update=self.history_goes_on | changes)

    def time_after(self) -> dt.datetime:
        """Return the time now, or a time just after `published_at` if this machine's clock is behind."""
        return max(dt.datetime.now(dt.UTC), self.published_at + dt.timedelta(microseconds=1))


class Owner(Versioned):
    """Names the job that an output belongs to."""

    name: str
    file: str | None  # the job file, relative to the output if both are on a disk. None if the job has no file


class InputNote(Versioned):
    """Caches what runs have learnt about input files that were rewritten after their day was published."""

    # Both map a day to `ManifestHeader.mark_with` of the files that were checked.
    same_rows: dict[str, str] = {}  # The files hold exactly the rows that were explained.
    no_row_lost: dict[str, str] = {}  # The files still hold every key that was explained.
