"""Find each day's baseline among the published days, and keep `drift` true when one of them is restated."""

import uuid
from collections.abc import Iterator
from contextlib import suppress

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.partition import Partition
from shapjobs.config.monitoring import Baseline
from shapjobs.config.settings import job_of
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.pipeline.changes import comparable
from shapjobs.store.commit import commit, damage, settle
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest
from shapjobs.store.staging import Staging
from shapjobs.tables.drift import Profile, drift_table
from shapjobs.tables.summary import read_overall

CACHED_BINS = 20_000_000


class Baselines:
    def __init__(self, store: Store) -> None:
        self._store, self._profiles = store, dict[tuple[Partition, str], Profile]()
        self.manifests = store.readable_manifests()

    def with_drift(self, manifest: Manifest) -> Manifest:
        """Stages the drift table of a manifest that is about to be committed, and whose summary is written."""
        monitor, today = job_of(manifest.recipe.settings).monitor, self._profile(manifest)
        found = self._window(manifest.partition, monitor.baseline)
        alike = [other for other in found if comparable(other.recipe, manifest.recipe)]
        read = {other.partition: self._profile_if_sound(other) for other in alike}
        usable = {partition: profile for partition, profile in read.items() if profile and profile.rows}
        alerted = [_alerted(self.manifests[partition], monitor.baseline) for partition in usable]
        note = _note(manifest.partition, len(found), list(read.values()))
        table = drift_table(today, list(usable.values()), alerted, monitor.alerts, note)
        alerts = table.filter(table["alert"])
        file = Staging(self._store.staging(manifest.partition) / manifest.staging).write("drift", [table])
        changes = {
            "tables": manifest.tables | {"drift": [file]},
            "alerts": dict(zip(alerts["feature"].to_pylist(), alerts["cause"].to_pylist(), strict=True)),
            "drift_note": note,
            # A day that could not be read is left out of the record, so that the next run tries it again.
            "baseline": _record([other for other in found if read.get(other.partition, True)], monitor.baseline),
        }
        return manifest.model_copy(update=changes)

    def refresh(self) -> Iterator[Manifest]:
        """Every day is looked at, so a run that was killed before it came to this is made good by the next."""
        for partition, old in sorted(self.manifests.items()):
            if self._is_outdated(old) and (new := self._refreshed(old)):
                self.manifests[partition] = new
                yield new

    def _is_outdated(self, manifest: Manifest) -> bool:
        try:
            baseline = job_of(manifest.recipe.settings).monitor.baseline
        except JobRefused:  # a later release's day is left to that release
            return False
        if manifest.baseline == _record(found := self._window(manifest.partition, baseline), baseline):
            return False
        readable = [m for m in found if not comparable(m.recipe, manifest.recipe) or self._profile_if_sound(m)]
        return manifest.baseline != _record(readable, baseline)

    def _refreshed(self, old: Manifest) -> Manifest | None:
        """A new generation with the same files, but for `drift`."""
        if damage(self._store, old, thorough=False) or not self._profile_if_sound(old):
            return None
        settle(self._store, old.partition)
        with suppress(FileNotFoundError):  # a rival has taken the generation, and cleaned up
            new = self.with_drift(old.successor(f"{old.generation + 1:06d}-{uuid.uuid4().hex[:16]}"))
            return new if commit(self._store, new) else None
        return None

    def _window(self, partition: Partition, baseline: Baseline) -> list[Manifest]:
        dates = baseline.dates(partition.date) if partition.date else []
        days = (Partition(partition.column, date) for date in dates)
        return [self.manifests[day] for day in days if day in self.manifests]

    def _profile(self, manifest: Manifest) -> Profile:
        if (profile := self._profiles.get(key := (manifest.partition, manifest.run_id))) is None:
            file = manifest.tables["summary"][0]
            profile = self._profiles[key] = Profile.of(read_part(self._store, manifest, "summary", file, read_overall))
            while len(self._profiles) * len(profile.histograms.keys) > CACHED_BINS:
                del self._profiles[next(iter(self._profiles))]
        return profile

    def _profile_if_sound(self, manifest: Manifest) -> Profile | None:
        with suppress(RunFailed):
            return self._profile(manifest)
        return None


def _alerted(manifest: Manifest, baseline: Baseline) -> list[str]:
    """A fixed baseline is taken as sound. Its days are each other's baselines, so their alerts could go in circles."""
    return [] if baseline.first else sorted(manifest.alerts)


def _record(days: list[Manifest], baseline: Baseline) -> dict[str, str]:
    return {str(day.partition.date): fingerprint(day.run_id, _alerted(day, baseline))[:16] for day in days}


def _note(partition: Partition, found: int, read: list[Profile | None]) -> str | None:
    if not found:
        return "the baseline is empty: " + (
            "none of its days is published" if partition.date else "the job has no days"
        )
    unlike, unread = found - len(read), read.count(None)
    empty, coarse = (
        sum(map(test, filter(None, read))) for test in (lambda day: not day.rows, lambda day: day.too_coarse)
    )
    notes = {
        f"{unlike} of the baseline's {found} days are not comparable: they have another model or fill": unlike,
        f"{empty} of the baseline's days have no rows": empty,
        f"{unread} of the baseline's days have a damaged summary": unread,
        f"{coarse} of the baseline's days have no bins for values of this size; backfill them with --force": coarse,
    }
    return "; ".join(note for note, count in notes.items() if count) or None
