"""Opens a job's output and its mirror, and refuses them if writing there could destroy other data."""

from itertools import compress

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused
from shapjobs.output.sinks.delta.mirror import DeltaMirror
from shapjobs.output.sinks.mirror import Mirror
from shapjobs.output.sinks.sql.mirror import SqlMirror
from shapjobs.output.store.layout import Store
from shapjobs.output.store.owner import Claim
from shapjobs.output.tables.registry import MIRRORED_TABLES, TABLES
from shapjobs.storage.locate import locate
from shapjobs.storage.location import Location

_TABLES = [table.name for table in TABLES]


def open_store(job: Job, input_root: Location) -> Store:
    """Open the job's output. Refuse one that overlaps the input, belongs to another job or holds unknown files."""
    root = locate(job.output.path)
    store = Store(root)
    _refuse_overlap("output.path", root, _data_roots(job, input_root))
    root.together(claim_of(job).check, lambda: store.index.days)
    partitions = store.index.latest
    listings = [] if partitions else root.map(lambda table: (root / table).files(), _TABLES)
    if foreign := list(compress(_TABLES, listings)):
        raise JobRefused(f"{root / foreign[0]} holds files that shapjobs has no record of. Move them away first.")
    other_date_columns = {partition.column for partition in partitions} - {job.input.date_column}
    if other_date_columns:
        raise JobRefused(
            f"{root} was written with input.date_column: {other_date_columns.pop() or 'unset'}. Name another folder."
        )
    return store


def claim_of(job: Job) -> Claim:
    return Claim(Store(locate(job.output.path)), job.name, job.file)


def open_mirror(job: Job, input_root: Location, store: Store) -> Mirror | None:
    """Return the job's mirror, if it has one, after checking that it is safe to write to."""
    mirror = mirror_of(job)
    output = store.root
    if isinstance(mirror, DeltaMirror):
        _refuse_overlap("output.mirror.path", mirror.root, _data_roots(job, input_root))
        pairs = ((output, mirror.root), (mirror.root, output))
        if any((one / name).contains(other) or one == other for one, other in pairs for name in (*_TABLES, "state")):
            raise JobRefused(f"output.mirror.path {mirror.root} overlaps the output's tables. Choose another folder.")
    if mirror:
        mirror.check(store)
    return mirror


def mirror_of(job: Job) -> Mirror | None:
    spec = job.output.mirror
    if spec and spec.uri and spec.namespace:
        return SqlMirror(spec.uri, spec.namespace, job.input, MIRRORED_TABLES)
    return DeltaMirror(locate(spec.path), job.input.date_column, MIRRORED_TABLES) if spec else None


def _data_roots(job: Job, input_root: Location) -> list[Location]:
    """Return the locations that the job reads: its input and its backgrounds."""
    return [input_root, *(locate(background.path) for background in job.backgrounds if background.path)]


def _refuse_overlap(key: str, root: Location, data: list[Location]) -> None:
    for source in data:
        if source.contains(root) or any((root / name).contains(source) for name in (*_TABLES, "state")):
            raise JobRefused(f"{key} {root} overlaps the data in {source}. Choose a folder outside it.")
    if root.info():
        raise JobRefused(f"{key} {root} is a file. Name a folder.")
