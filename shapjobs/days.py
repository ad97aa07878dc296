"""Decide what each day needs. Content and file versions decide, never paths."""

import datetime as dt
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise

from shapjobs.config.job import Job
from shapjobs.errors import JobRefused, NotReady, RunFailed
from shapjobs.recipe import Prepared, differences, prepare
from shapjobs.storage.arrivals import Files, list_arrivals, same_input
from shapjobs.storage.commit import damage
from shapjobs.storage.dataset import open_dataset
from shapjobs.storage.locate import locate
from shapjobs.storage.records import Manifest, Recipe, date_of, day_of
from shapjobs.storage.store import Store

MAX_DAYS = 36_600
MAX_GAP_DAYS = 366  # a longer gap between two days is no late input, and is not listed
NOT_ARRIVED = "its input has not arrived"


@dataclass(frozen=True)
class Request:
    """Which days to run. With neither a range nor a scheduled time, every day that has input."""

    first: dt.date | None = None
    last: dt.date | None = None
    force: bool = False
    scheduled_at: dt.datetime | None = None

    def span(self, job: Job) -> tuple[dt.date, dt.date] | None:
        if self.first and self.last:
            if not job.input.date_column:
                raise JobRefused("this job has no days. Set input.date_column, or name no date.")
            if not 0 <= (self.last - self.first).days < MAX_DAYS:
                raise JobRefused(f"{self.first} to {self.last} is no range of 1 to {MAX_DAYS:,} days.")
            return self.first, self.last
        if not (self.scheduled_at and job.input.date_column):
            return None
        local = self.scheduled_at.astimezone(zoneinfo.ZoneInfo(job.schedule.timezone))
        last = local.date() - dt.timedelta(job.schedule.lag_days)
        return last - dt.timedelta(job.schedule.lookback_days), last


@dataclass(frozen=True)
class Verdict:
    date: dt.date | None
    state: str  # missing, stale and damaged are due; unchanged, kept, no input and failed are not
    reason: str
    manifest: Manifest | None = None
    files: Files = field(default_factory=dict)
    generation: int = 0  # the one that was judged
    recipe: Recipe | None = None  # the day's own, where it is to be redone with that

    @property
    def due(self) -> bool:
        return self.state in ("missing", "stale", "damaged")


def survey(job: Job, store: Store, request: Request, to_freeze: bool = True) -> tuple[Prepared, list[Verdict]]:
    """The job as it stands, and a verdict on each day in date order."""
    span = request.span(job)
    arrivals = list_arrivals(job.input, *(span or ()))
    prepared = _prepare(job, arrivals or list_arrivals(job.input), to_freeze)
    known = {*arrivals, *map(date_of, store.days())}
    dates = _each_day(*span) if span else _with_gaps(sorted(filter(None, known))) or [None]

    def judge(date: dt.date | None) -> Verdict:
        return _judge(job, store, request, prepared.recipe, date, arrivals.get(date, {}))

    with ThreadPoolExecutor(store.root.threads) as pool:
        return prepared, list(pool.map(judge, dates))


def _prepare(job: Job, arrivals: dict[dt.date | None, Files], to_freeze: bool) -> Prepared:
    """Types are learnt from the newest day that can be read, so that one bad day does not stop the others."""
    root, refusals = locate(job.input.path), []
    if not arrivals:
        waiting = f", or for its {job.input.ready_marker}" if job.input.ready_marker else ""
        raise NotReady(f"{root}: there is no Parquet file here. Check the path, or wait for the input{waiting}.")
    for files in list(arrivals.values())[:-4:-1]:
        try:
            return prepare(job, open_dataset(root, dict(list(files.items())[:100])), to_freeze)
        except JobRefused as error:
            refusals.append(error)
    raise refusals[0]


def _judge(job: Job, store: Store, request: Request, recipe: Recipe, date: dt.date | None, files: Files) -> Verdict:
    day = day_of(job.input.date_column, date)
    generation, manifest = store.generation(day), None
    explicit = request.force or bool(request.first) or not day
    try:
        manifest = store.manifest(day) if generation else None
    except RunFailed as error:
        if explicit and files:
            return Verdict(date, "damaged", str(error), None, files, generation)
        return Verdict(date, "failed", str(error))
    if manifest is None:
        return Verdict(date, "missing", "new input", None, files) if files else Verdict(date, "no input", NOT_ARRIVED)
    changes, faults = differences(manifest.recipe, recipe), damage(store, manifest, thorough=explicit)
    if not files:
        state, reason = "failed" if faults and explicit else "kept", "; ".join(["its input is gone", *faults[:1]])
    elif request.force or (explicit and changes):
        state, reason = "stale", ", ".join(changes) or "forced"
    elif not same_input(manifest, locate(job.input.path), files):
        state, reason = "stale", "the input changed"
    elif faults:
        state, reason = "damaged", faults[0]
    elif changes:
        state, reason = "kept", f"{', '.join(changes)} since; --date or backfill redoes it"
    else:
        state, reason = "unchanged", "nothing changed"
    own = manifest.recipe if changes and not explicit else None
    reason += "; redone with the day's own model and job" * bool(own and state != "kept")
    return Verdict(date, state, reason, manifest, files, manifest.generation, own)


def _each_day(first: dt.date, last: dt.date) -> list[dt.date | None]:
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _with_gaps(dates: list[dt.date]) -> list[dt.date | None]:
    filled: list[dt.date | None] = list(dates[:1])
    for before, date in pairwise(dates):
        filled += _each_day(before, date)[1:] if (date - before).days <= MAX_GAP_DAYS else [date]
    return filled
