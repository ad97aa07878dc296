"""Compare each day with its baseline. That takes the summaries of the baseline's days, and not their commits."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.partition import Partition
from shapjobs.config.monitoring import MAX_BASELINE_DAYS, SCORE, Baseline
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.monitoring.drift.profile import POOLED_ROWS, BaselineDay, Profile
from shapjobs.monitoring.drift.scores import score_drift, spreads_in
from shapjobs.pipeline.publish.resample import Resamples
from shapjobs.pipeline.recipes.changes import comparable
from shapjobs.pipeline.recipes.meaning import frozen_base_values
from shapjobs.store.index import Entry, baseline_id
from shapjobs.store.layout import Store
from shapjobs.store.records import Heading, Manifest, Recipe
from shapjobs.store.staging import Staging
from shapjobs.tables.columns import with_version
from shapjobs.tables.day import Day
from shapjobs.tables.drift import drift_table
from shapjobs.tables.published_scores import scores_of
from shapjobs.tables.scores import with_drift
from shapjobs.tables.summary import read_overall


class Summed(NamedTuple):
    """What drift needs of one model's rows in a day."""

    profile: Profile
    scores: pa.Table

    @classmethod
    def of(cls, summary: pa.Table, scores: pa.Table) -> "Summed":
        return cls(replace(Profile.of(summary), scores=spreads_in(scores)), scores)

    @classmethod
    def read(cls, day: Day, model: int) -> "Summed":
        summary, scores = day.store.root.together(
            lambda: day.of_model("summary", model, read_overall), lambda: scores_of(day, model, frozen_base_values)
        )
        return cls.of(summary, scores)


def summed_models(store: Store, manifest: Manifest) -> list[Summed]:
    return [Summed.read(Day(store, manifest), model) for model in range(len(manifest.recipes))]


class Judged(NamedTuple):
    """A day's next manifest, and the tables that must still be written for it, with one file for each model."""

    manifest: Manifest
    unwritten: dict[str, list[pa.Table]]

    def staged(self, store: Store) -> Manifest:
        staging = Staging(store.staging(self.manifest.partition) / self.manifest.staging)
        files = store.root.map(
            lambda name: [staging.write(name, [table]) for table in self.unwritten[name]], self.unwritten
        )
        tables = self.manifest.tables | dict(zip(self.unwritten, files, strict=True))
        return self.manifest.model_copy(update={"tables": tables})


class _Drift(NamedTuple):
    table: pa.Table
    scores: pa.Table
    causes: dict[str, str]
    note: str | None


class Baselines:
    """It knows every day's heading, and holds the profiles of only the days that were last compared."""

    def __init__(self, store: Store, resamples: Resamples) -> None:
        self._resamples = resamples
        self._store = store
        self._profiles: dict[tuple[Partition, str, int], Profile | None] = {}  # None where it cannot be read
        self._by_date: dict[dt.date | None, Heading] = {}
        self.take_from_index()

    def take_from_index(self) -> None:
        self._by_date = {day.date: entry for day, entry in self._store.index.days.items()}

    def set_day(self, partition: Partition, day: Heading | None) -> None:
        """Say what later days are to be compared with."""
        self._by_date.pop(partition.date, None)
        if day:
            self._by_date[partition.date] = day

    def with_drift(self, manifest: Manifest, sums: Sequence[Summed]) -> Judged:
        """Make `drift`, the drift of `scores` and the alerts, for a manifest that is about to be committed."""
        baseline = _baseline_of(manifest)
        found = self._window(manifest.partition, baseline)
        is_pooled = baseline.first and any(own.profile.rows < POOLED_ROWS for own in sums)
        recent = self._window(manifest.partition, Baseline()) if is_pooled else []
        self._load(manifest, [*found, *recent])
        self._resamples.look_up([(day, r) for day in found for r in manifest.recipes if _place(r, day) is None])
        self._profiles |= {_key(manifest, model): own.profile for model, own in enumerate(sums)}
        drifts = [self._drift(manifest, *pair, found, recent) for pair in zip(manifest.recipes, sums, strict=True)]
        alerts: dict[str, str] = {}
        notes = []
        for recipe, drift in zip(manifest.recipes, drifts, strict=True):
            of_version = f"model version {recipe.version}: " if len(manifest.recipes) > 1 else ""
            alerts |= {feature: of_version + cause for feature, cause in drift.causes.items() if feature not in alerts}
            notes += [of_version + drift.note] if drift.note else []
        changes = {
            "alerts": alerts,
            "drift_note": "; ".join(notes) or None,
            # A day that could not be read is left out of the record, so that the next run tries it again.
            "baseline": _record([other for other in found if self._is_readable(other, manifest)], baseline),
        }
        tables = {"drift": [drift.table for drift in drifts], "scores": [drift.scores for drift in drifts]}
        return Judged(manifest.model_copy(update=changes), tables)

    def _drift(self, day: Heading, recipe: Recipe, own: Summed, found: list[Heading], recent: list[Heading]) -> _Drift:
        """Judge one model's rows. Beside a fixed baseline, `recent` has the days just before this one."""
        monitor = Settings.from_stored(recipe.settings).monitor
        today = own.profile
        days = []
        remarks = Counter[str]()
        for other in found:
            profile, alike, remark = self._as_baseline(other, recipe, bool(today.rows))
            if profile and profile.rows:
                days.append(BaselineDay(profile, alike, _alerted(other, monitor.baseline)))
            remarks.update(filter(None, [remark or _flaw(profile)]))
        note = "; ".join(f"{count} of the baseline's {len(found)} days {remark}" for remark, count in remarks.items())
        if not found:
            why = "none of its days is published" if day.partition.date else "the job has no days"
            note = f"the baseline is empty: {why}"
        before = self._alike(recipe, recent) if monitor.baseline.first and today.rows < POOLED_ROWS else days
        table, causes = drift_table(today, days, monitor.alerts, note or None, before)
        psi, score_causes = score_drift(own.scores, today, days, before, monitor.alerts)
        causes |= {SCORE: next(filter(None, score_causes))} if any(score_causes) else {}
        scores = with_drift(own.scores, psi, score_causes)
        return _Drift(with_version(table, recipe.version), scores, causes, note or None)

    def with_scores(self, manifest: Manifest, sums: Sequence[Summed]) -> Judged:
        """Give `scores` to a day from before that table. Its drift, its alerts and its rows stay as they are."""
        found = self._window(manifest.partition, _baseline_of(manifest))
        self._load(manifest, found)
        self._profiles |= {_key(manifest, model): own.profile for model, own in enumerate(sums)}
        tables = []
        for recipe, own in zip(manifest.recipes, sums, strict=True):
            alerts = Settings.from_stored(recipe.settings).monitor.alerts
            psi, _ = score_drift(own.scores, own.profile, self._alike(recipe, found), (), alerts)
            tables.append(with_drift(own.scores, psi, [None] * len(own.scores)))
        return Judged(manifest, {"scores": tables})

    def is_outdated(self, day: Entry) -> bool:
        """Say whether a day's baseline has changed since its drift was made."""
        try:
            baseline = _baseline_of(day)
        except JobRefused:  # a later release's day is left to that release
            return False
        found = self._window(day.partition, baseline)
        if day.baseline_id == baseline_id(_record(found, baseline)):
            return False
        self._load(day, found)
        readable = [other for other in found if self._is_readable(other, day)]
        return day.baseline_id != baseline_id(_record(readable, baseline))

    def _alike(self, recipe: Recipe, others: Iterable[Heading]) -> list[BaselineDay]:
        """Return those of the days that play the same game, and have rows."""
        places = ((other, _place(recipe, other)) for other in others)
        profiles = (self._profile(other, place) for other, place in places if place is not None)
        return [BaselineDay(profile, True) for profile in profiles if profile and profile.rows]

    def _as_baseline(self, other: Heading, recipe: Recipe, wanted: bool) -> tuple[Profile | None, bool, str | None]:
        """Return a day's profile, whether that is of this recipe's game, and what a reader should know of it."""
        place = _place(recipe, other)
        if place is not None:
            return self._profile(other, place), True, None
        again = self._resamples.profile(other, recipe) if wanted else "this day has no rows"
        if isinstance(again, Profile):
            return again, True, "had another model or fill, so a sample of each was explained again"
        remark = f"are not comparable, so only their inputs are checked: they had another model or fill, and {again}"
        return self._profile(other, 0), False, remark

    def _is_readable(self, other: Heading, day: Heading) -> bool:
        return all(self._profile(other, place) for place in _places(day, other))

    def _window(self, partition: Partition, baseline: Baseline) -> list[Heading]:
        dates = baseline.dates(partition.date) if partition.date else []
        return [self._by_date[date] for date in dates if date in self._by_date]

    def _load(self, day: Heading, others: Sequence[Heading]) -> None:
        """Fetch at once the profiles with which a day is to be compared, and forget those of all other days."""
        wanted = {other.partition: other for other in others}
        self._profiles = {key: profile for key, profile in self._profiles.items() if key[0] in wanted}
        pairs = ((other, place) for other in wanted.values() for place in _places(day, other))
        self._store.root.map(lambda pair: self._profile(*pair), [p for p in pairs if _key(*p) not in self._profiles])

    def _profile(self, day: Heading, model: int) -> Profile | None:
        """Load a day's summary for one of its models. Returns None if it cannot be read."""
        key = _key(day, model)
        if key not in self._profiles:
            profile = None
            with suppress(ShapjobsError):
                profile = Summed.read(Day(self._store, self._store.manifest_of(day)), model).profile
            self._profiles[key] = profile
        return self._profiles[key]


def _key(day: Heading, model: int) -> tuple[Partition, str, int]:
    return day.partition, day.run_id, model


def _baseline_of(day: Heading) -> Baseline:
    return Settings.from_stored(day.recipe.settings).monitor.baseline


def _places(day: Heading, other: Heading) -> set[int]:
    """Return which of another day's models play the games of this day's."""
    return {place for recipe in day.recipes if (place := _place(recipe, other)) is not None}


def _place(recipe: Recipe, other: Heading) -> int | None:
    """Return which of another day's models plays the same game: that of the same version, if several do."""
    alike = [(each.version != recipe.version, i) for i, each in enumerate(other.recipes) if comparable(each, recipe)]
    return min(alike)[1] if alike else None


def _alerted(day: Heading, baseline: Baseline) -> list[str]:
    """A fixed baseline is taken as sound. Its days are each other's baselines, so their alerts could go in circles."""
    return [] if baseline.first else sorted(day.alerts)


def _record(days: list[Heading], baseline: Baseline) -> dict[str, str]:
    fixed = bool(baseline.first)
    return dict([_mark(day.partition.date, day.run_id, *(() if fixed else day.alerts)) for day in days])


@lru_cache(maxsize=MAX_BASELINE_DAYS)
def _mark(date: dt.date, run_id: str, *alerted: str) -> tuple[str, str]:
    return str(date), fingerprint(run_id, sorted(alerted))[:16]


def _flaw(profile: Profile | None) -> str | None:
    if profile is None:
        return "have a damaged summary"
    return None if profile.rows else "have no rows"
