"""Find each day's baseline among the published days, and keep `drift` true when one of them is restated."""

import datetime as dt
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shapjobs.errors import RunFailed
from shapjobs.monitoring.drift import Profile, drift_table
from shapjobs.monitoring.summary_table import read_overall
from shapjobs.storage.commit import commit, damage, settle
from shapjobs.storage.published import read_part
from shapjobs.storage.records import Day, Manifest, Recipe, date_of, day_of, fingerprint
from shapjobs.storage.staging import Staging
from shapjobs.storage.store import Store
from shapjobs.storage.writer import write_part

CACHED_BINS = 20_000_000


@dataclass(frozen=True)
class Drift:
    table: pa.Table
    baseline: dict[str, str]  # what each published day in the baseline was, when this was worked out
    note: str | None

    @property
    def for_manifest(self) -> dict[str, Any]:
        alerted = self.table.filter(self.table["alert"])
        alerts = dict(zip(alerted["feature"].to_pylist(), alerted["cause"].to_pylist(), strict=True))
        return {"baseline": self.baseline, "alerts": alerts, "drift_note": self.note}


class Baselines:
    def __init__(self, store: Store) -> None:
        self._store, self._profiles = store, dict[tuple[Day, str], Profile]()
        self.manifests = store.readable_manifests()

    def drift(self, day: Day, recipe: Recipe, today: Profile) -> Drift:
        found = self._window(day, recipe)
        alike = [manifest for manifest in found if _comparable(manifest.recipe, recipe)]
        read = {manifest.day: self._profile(manifest) for manifest in alike}
        usable = {day: profile for day, profile in read.items() if profile and profile.rows}
        alerted = [_alerted(self.manifests[day], recipe) for day in usable]
        note = _note(day, len(found), len(alike), list(usable.values()))
        table = drift_table(today, list(usable.values()), alerted, recipe.job.monitor.alerts, note)
        # A day that could not be read is left out of the record, so that the next run tries it again.
        return Drift(table, _record([manifest for manifest in found if read.get(manifest.day, True)], recipe), note)

    def remember(self, manifest: Manifest, profile: Profile) -> None:
        self.manifests[manifest.day] = manifest
        self._profiles[manifest.day, manifest.run_id] = profile
        while len(self._profiles) * len(profile.histograms.keys) > CACHED_BINS:
            del self._profiles[next(iter(self._profiles))]

    def refresh(self) -> list[Manifest]:
        """Every day is looked at, so a run that was killed before it came to this is made good by the next."""
        refreshed = []
        for day, old in sorted(self.manifests.items(), key=lambda item: str(item[0])):
            if old.baseline != _record(self._window(day, old.recipe), old.recipe) and (new := self._refreshed(old)):
                self.manifests[day] = new
                refreshed.append(new)
        return refreshed

    def _refreshed(self, old: Manifest) -> Manifest | None:
        """A new generation with the same files, but for `drift`."""
        if damage(self._store, old, thorough=False) or not (today := self._profile(old)):
            return None
        settle(self._store, old.day)
        drift, name = self.drift(old.day, old.recipe, today), f"{old.generation + 1:06d}-{uuid.uuid4().hex[:16]}"
        if drift.baseline == old.baseline:
            return None
        changes = {"generation": old.generation + 1, "staging": name, "published_at": dt.datetime.now(dt.UTC)}
        changes |= drift.for_manifest
        with suppress(FileNotFoundError):  # a rival has taken the generation, and cleaned up
            part = write_part(Staging(self._store.staging(old.day) / name).new_part("drift", 0), [drift.table])
            new = old.model_copy(update=changes | {"tables": old.tables | {"drift": [part]}})
            return new if commit(self._store, new) else None
        return None

    def _window(self, day: Day, recipe: Recipe) -> list[Manifest]:
        job, date = recipe.job, date_of(day)
        days = (day_of(job.input.date_column, other) for other in job.monitor.baseline.dates(date)) if date else ()
        return [self.manifests[other] for other in days if other in self.manifests]

    def _profile(self, manifest: Manifest) -> Profile | None:
        if (profile := self._profiles.get((manifest.day, manifest.run_id))) is None:
            with suppress(RunFailed):
                file = manifest.tables["summary"][0]
                profile = Profile.of(read_part(self._store, manifest, "summary", file, read_overall))
                self.remember(manifest, profile)
        return profile


def _alerted(manifest: Manifest, recipe: Recipe) -> list[str]:
    """A fixed baseline is taken as sound. Its days are each other's baselines, so their alerts could go in circles."""
    return [] if recipe.job.monitor.baseline.first else sorted(manifest.alerts)


def _record(baseline: list[Manifest], recipe: Recipe) -> dict[str, str]:
    return {str(date_of(each.day)): fingerprint(each.run_id, _alerted(each, recipe))[:16] for each in baseline}


def _comparable(first: Recipe, second: Recipe) -> bool:
    """Also in the order of outputs and players, since profiles are compared by position."""

    def game(recipe: Recipe) -> tuple[object, ...]:
        model = recipe.job.model
        settings = model.function, model.iterations, model.offset_column, str(model.missing)
        return settings, recipe.fill_id, recipe.outputs, list(recipe.players)

    return first.has_the_model_of(second) and game(first) == game(second)


def _note(day: Day, found: int, alike: int, usable: list[Profile]) -> str | None:
    if not found:
        return "the baseline is empty: " + ("none of its days is published" if day else "the job has no days")
    unlike, unread, coarse = found - alike, alike - len(usable), sum(profile.too_coarse for profile in usable)
    notes = {
        f"{unlike} of the baseline's {found} days are not comparable: they have another model or fill": unlike,
        f"{unread} of the baseline's days have no rows, or a damaged summary": unread,
        f"{coarse} of the baseline's days have no bins for values of this size; backfill them with --force": coarse,
    }
    return "; ".join(note for note, count in notes.items() if count) or None
