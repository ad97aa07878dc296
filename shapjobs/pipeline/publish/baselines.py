"""Find each day's baseline among the published days, and keep `drift` true when one of them is redone."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator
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
from shapjobs.store.commit import commit, damage, settle
from shapjobs.store.history import replacing
from shapjobs.store.layout import Store
from shapjobs.store.records import Manifest, Recipe, StoredFile
from shapjobs.store.staging import Staging
from shapjobs.tables.columns import with_version
from shapjobs.tables.day import Day
from shapjobs.tables.drift import drift_table
from shapjobs.tables.published_scores import scores_of
from shapjobs.tables.scores import with_drift
from shapjobs.tables.summary import read_overall

CACHED_BINS = 20_000_000
BASELINE_CHANGED = "its drift was redone, since its baseline changed"


class _Drift(NamedTuple):
    table: pa.Table
    scores: pa.Table
    causes: dict[str, str]
    note: str | None


class Baselines:
    def __init__(self, store: Store, resamples: Resamples) -> None:
        self._resamples = resamples
        self._store = store
        self._profiles = dict[tuple[Partition, str, int], Profile]()
        self.manifests = dict[Partition, Manifest]()
        self._by_date = dict[dt.date | None, Manifest]()
        for manifest in store.readable_manifests().values():
            self.add(manifest)

    def add(self, manifest: Manifest) -> None:
        self.manifests[manifest.partition] = self._by_date[manifest.partition.date] = manifest

    def with_drift(self, manifest: Manifest) -> Manifest:
        """Stages `drift` and the drift of `scores`, for a manifest that is about to be committed."""
        monitor = Settings.from_stored(manifest.recipe.settings).monitor
        staging = Staging(self._store.staging(manifest.partition) / manifest.staging)
        found = self._window(manifest.partition, monitor.baseline)
        files: dict[str, list[StoredFile]] = {"drift": [], "scores": []}
        alerts: dict[str, str] = {}
        notes = []
        for number, recipe in enumerate(manifest.recipes):
            drift = self._drift(manifest, number, found)
            files["drift"].append(staging.write("drift", [with_version(drift.table, recipe.version)]))
            files["scores"].append(staging.write("scores", [drift.scores]))
            of_version = f"model version {recipe.version}: " if len(manifest.recipes) > 1 else ""
            alerts |= {feature: of_version + cause for feature, cause in drift.causes.items() if feature not in alerts}
            notes += [of_version + drift.note] if drift.note else []
        changes = {
            "tables": manifest.tables | files,
            "alerts": alerts,
            "drift_note": "; ".join(notes) or None,
            # A day that could not be read is left out of the record, so that the next run tries it again.
            "baseline": _record([other for other in found if self._is_readable(other, manifest)], monitor.baseline),
        }
        return manifest.model_copy(update=changes)

    def _drift(self, manifest: Manifest, number: int, found: list[Manifest]) -> _Drift:
        """Of one model's rows."""
        recipe = manifest.recipes[number]
        monitor = Settings.from_stored(recipe.settings).monitor
        today = self._profile(manifest, number)
        days = []
        remarks = Counter[str]()
        for other in found:
            profile, alike, remark = self._as_baseline(other, recipe, bool(today.rows))
            if profile and profile.rows:
                days.append(BaselineDay(profile, alike, _alerted(other, monitor.baseline)))
            remarks.update(filter(None, [remark or _flaw(profile)]))
        note = "; ".join(f"{count} of the baseline's {len(found)} days {remark}" for remark, count in remarks.items())
        if not found:
            note = "the baseline is empty: " + (
                "none of its days is published" if manifest.partition.date else "the job has no days"
            )
        recent = self._recent(manifest, recipe) if monitor.baseline.first and today.rows < POOLED_ROWS else days
        table, causes = drift_table(today, days, monitor.alerts, note or None, recent)
        scores = scores_of(Day(self._store, manifest), number, frozen_base_values)
        psi, score_causes = score_drift(scores, today, days, recent, monitor.alerts)
        causes |= {SCORE: next(filter(None, score_causes))} if any(score_causes) else {}
        return _Drift(table, with_drift(scores, psi, score_causes), causes, note or None)

    def _recent(self, manifest: Manifest, recipe: Recipe) -> list[BaselineDay]:
        """Beside a fixed baseline: the days just before this one that play the same game."""
        days = []
        for other in self._window(manifest.partition, Baseline()):
            place = _place(recipe, other)
            profile = None if place is None else self._profile_if_sound(other, place)
            days += [BaselineDay(profile, True)] if profile and profile.rows else []
        return days

    def add_scores(self) -> None:
        """Give the table to days from before it existed. Their drift, their alerts and their rows stay as they are."""
        for old in sorted(self.manifests.values(), key=lambda each: each.partition.date or dt.date.min):
            if "scores" not in old.tables and "summary" in old.tables:
                with suppress(ShapjobsError, FileNotFoundError):  # it is damaged, or a rival has the generation
                    self._add_scores(old)

    def _add_scores(self, old: Manifest) -> None:
        settle(self._store, old.partition)
        if damage(self._store, old, thorough=False):
            return
        staging, files = Staging.after(self._store, old), []
        for number, recipe in enumerate(old.recipes):
            monitor = Settings.from_stored(recipe.settings).monitor
            places = ((other, _place(recipe, other)) for other in self._window(old.partition, monitor.baseline))
            profiles = (self._profile_if_sound(other, place) for other, place in places if place is not None)
            days = [BaselineDay(profile, True) for profile in profiles if profile and profile.rows]
            scores = scores_of(Day(self._store, old), number, frozen_base_values)
            psi, _ = score_drift(scores, self._profile(old, number), days, (), monitor.alerts)
            files.append(staging.write("scores", [with_drift(scores, psi, [None] * len(scores))]))
        new = old.successor(staging.folder.name, tables=old.tables | {"scores": files})
        if commit(self._store, new, new_drift=False):
            self.add(new)

    def _as_baseline(self, other: Manifest, recipe: Recipe, wanted: bool) -> tuple[Profile | None, bool, str | None]:
        """Its profile, whether that is of this recipe's game, and what a reader should know of it."""
        place = _place(recipe, other)
        if place is not None:
            return self._profile_if_sound(other, place), True, None
        again = self._resamples.profile(other, recipe) if wanted else "this day has no rows"
        if isinstance(again, Profile):
            return again, True, "had another model or fill, so a sample of each was explained again"
        remark = f"are not comparable, so only their inputs are checked: they had another model or fill, and {again}"
        return self._profile_if_sound(other, 0), False, remark

    def _is_readable(self, other: Manifest, manifest: Manifest) -> bool:
        places = (_place(recipe, other) for recipe in manifest.recipes)
        return all(self._profile_if_sound(other, place) for place in places if place is not None)

    def refresh(self) -> Iterator[Manifest]:
        """Every day is looked at, so a run that was killed before it came to this is made good by the next.

        An expired day keeps its verdict, since its summaries no longer have all that this was made from.
        """
        for old in sorted(self.manifests.values(), key=lambda each: each.partition.date or dt.date.min):
            if not old.expired and self._is_outdated(old) and (new := self._refreshed(old)):
                self.add(new)
                yield new

    def _is_outdated(self, manifest: Manifest) -> bool:
        try:
            baseline = Settings.from_stored(manifest.recipe.settings).monitor.baseline
        except JobRefused:  # a later release's day is left to that release
            return False
        found = self._window(manifest.partition, baseline)
        if manifest.baseline == _record(found, baseline):
            return False
        return manifest.baseline != _record([other for other in found if self._is_readable(other, manifest)], baseline)

    def _refreshed(self, old: Manifest) -> Manifest | None:
        """A new generation with the same files, but for `drift` and `scores`."""
        if damage(self._store, old, thorough=False) or not self._is_readable(old, old):
            return None
        settle(self._store, old.partition)
        with suppress(FileNotFoundError):  # a rival has taken the generation, and cleaned up
            new = self.with_drift(old.successor(Staging.after(self._store, old).folder.name))
            new = replacing(old, new, BASELINE_CHANGED)
            return new if commit(self._store, new) else None
        return None

    def _window(self, partition: Partition, baseline: Baseline) -> list[Manifest]:
        dates = baseline.dates(partition.date) if partition.date else []
        return [self._by_date[date] for date in dates if date in self._by_date]

    def _profile(self, manifest: Manifest, number: int) -> Profile:
        """Of the model that has this place in its recipe."""
        key = (manifest.partition, manifest.run_id, number)
        profile = self._profiles.get(key)
        if profile is None:
            day = Day(self._store, manifest)
            profile = Profile.of(day.of_model("summary", number, read_overall))
            profile = self._profiles[key] = replace(
                profile, scores=spreads_in(scores_of(day, number, frozen_base_values))
            )
            while len(self._profiles) * (len(profile.histograms.keys) + 50 * len(profile.scores)) > CACHED_BINS:
                del self._profiles[next(iter(self._profiles))]
        return profile

    def _profile_if_sound(self, manifest: Manifest, number: int) -> Profile | None:
        with suppress(ShapjobsError):
            return self._profile(manifest, number)
        return None


def _place(recipe: Recipe, other: Manifest) -> int | None:
    """Which of another day's models plays the same game: that of the same version, if several do."""
    alike = [(each.version != recipe.version, i) for i, each in enumerate(other.recipes) if comparable(each, recipe)]
    return min(alike)[1] if alike else None


def _alerted(manifest: Manifest, baseline: Baseline) -> list[str]:
    """A fixed baseline is taken as sound. Its days are each other's baselines, so their alerts could go in circles."""
    return [] if baseline.first else sorted(manifest.alerts)


def _record(days: list[Manifest], baseline: Baseline) -> dict[str, str]:
    fixed = bool(baseline.first)
    return dict([_mark(day.partition.date, day.run_id, *(() if fixed else day.alerts)) for day in days])


@lru_cache(maxsize=MAX_BASELINE_DAYS)
def _mark(date: dt.date, run_id: str, *alerted: str) -> tuple[str, str]:
    return str(date), fingerprint(run_id, sorted(alerted))[:16]


def _flaw(profile: Profile | None) -> str | None:
    if profile is None:
        return "have a damaged summary"
    return None if profile.rows else "have no rows"
