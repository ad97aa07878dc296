"""Compares each day with its baseline. It needs the summaries of the baseline's days, but not their commits."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.partition import Partition
from shapjobs.config.monitoring import MAX_BASELINE_DAYS, SCORE, Baseline
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.monitoring.drift.attributions import FALSE_ALARMS
from shapjobs.monitoring.drift.profile import POOLED_ROWS, BaselineDay, Profile
from shapjobs.monitoring.drift.scores import score_drift
from shapjobs.output.recipes.changes import comparable
from shapjobs.output.recipes.meaning import frozen_base_values
from shapjobs.output.store.index import Entry, baseline_id
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import FEW_VERSIONS, Manifest, ManifestHeader, Recipe
from shapjobs.output.store.staging import Staging
from shapjobs.output.tables.columns import with_version
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.drift import drift_table, input_changes
from shapjobs.output.tables.published_scores import scores_of
from shapjobs.output.tables.scores import with_drift
from shapjobs.output.tables.summary import read_overall
from shapjobs.pipeline.publish.resample import Resamples, profile_of

LISTED_NOTES = 3


class DriftInputs(NamedTuple):
    """Holds one model's profile and `scores` for a day, which is all that drift needs."""

    profile: Profile
    scores: pa.Table

    @classmethod
    def of(cls, summary: pa.Table, scores: pa.Table) -> "DriftInputs":
        return cls(profile_of(summary, scores), scores)


def summed_models(store: Store, manifest: Manifest) -> list[DriftInputs]:
    """Read each model's profile and scores from a day's files."""
    day = Day(store, manifest)
    summaries, scores = store.root.together(
        lambda: day.by_model("summary", read=read_overall), lambda: scores_of(day, frozen_base_values)
    )
    return list(map(DriftInputs.of, summaries, scores))


class _DayProfiles:
    """Holds one day's profiles, by model index. They are all read when the first is needed."""

    def __init__(self, store: Store, day: ManifestHeader, sums: Sequence[DriftInputs] = ()) -> None:
        self._store = store
        self._day = day
        self._profiles: list[Profile] | None = [summed.profile for summed in sums] if sums else None
        self.by_version = {recipe.version: index for index, recipe in enumerate(day.recipes)}
        self._by_game: dict[tuple[str, str | None], list[int]] = {}
        for index, recipe in enumerate(day.recipes):
            for fill_id in filter(None, (recipe.fill_id, recipe.other_fill_id)):
                self._by_game.setdefault((recipe.row_model_id, fill_id), []).append(index)

    def index_of(self, recipe: Recipe) -> int | None:
        """Return the index of the day's model that is comparable with this recipe, preferring the same version."""
        same_version = [self.by_version[recipe.version]] if recipe.version in self.by_version else []
        games = ((recipe.row_model_id, fill_id) for fill_id in (recipe.fill_id, recipe.other_fill_id))
        candidates = chain(same_version, *(self._by_game.get(game, ()) for game in games))
        return next((index for index in candidates if comparable(self._day.recipes[index], recipe)), None)

    def load(self) -> list[Profile]:
        """Return the profiles, or none if they cannot be read."""
        if self._profiles is None:
            self._profiles = []
            with suppress(ShapjobsError):
                self._profiles = [
                    summed.profile for summed in summed_models(self._store, self._store.manifest_of(self._day))
                ]
        return self._profiles

    def at(self, index: int) -> Profile | None:
        return self.load()[index] if self.load() else None


class PendingCommit(NamedTuple):
    """Holds a day's next manifest, and the tables still to be written for it, each as one piece per model."""

    manifest: Manifest
    unwritten: dict[str, list[pa.Table]]

    def staged(self, store: Store) -> Manifest:
        """Write the unwritten tables to staging, and return the manifest with their files."""
        staging = Staging(store.staging(self.manifest.partition) / self.manifest.staging)
        files = store.root.map(
            lambda name: [staging.write(name, [pa.concat_tables(self.unwritten[name])])], self.unwritten
        )
        tables = self.manifest.tables | dict(zip(self.unwritten, files, strict=True))
        return self.manifest.model_copy(update={"tables": tables})


class _Drift(NamedTuple):
    table: pa.Table
    scores: pa.Table
    causes: dict[str, str]
    input_changes: dict[str, str]
    note: str | None


class Baselines:
    """Judges each day's drift. It knows every day's heading, and holds only the profiles that it last compared."""

    def __init__(self, store: Store, resamples: Resamples) -> None:
        self._resamples = resamples
        self._store = store
        self._profiles: dict[tuple[Partition, str], _DayProfiles] = {}  # by day and run
        self._by_date: dict[dt.date | None, ManifestHeader] = {}
        self.take_from_index()

    def take_from_index(self) -> None:
        """Reset the known days to those in the store's index."""
        self._by_date = {day.date: entry for day, entry in self._store.index.days.items()}

    def set_day(self, partition: Partition, day: ManifestHeader | None) -> None:
        """Set the heading that later days' baselines use for this partition. None removes the day."""
        self._by_date.pop(partition.date, None)
        if day:
            self._by_date[partition.date] = day

    def with_drift(self, manifest: Manifest, sums: Sequence[DriftInputs]) -> PendingCommit:
        """Make `drift`, the drift of `scores` and the alerts, for a manifest that is about to be committed."""
        baseline = _baseline_of(manifest)
        baseline_days = self._window(manifest.partition, baseline)
        is_pooled = baseline.first and any(summed.profile.rows < POOLED_ROWS for summed in sums)
        recent = self._window(manifest.partition, Baseline()) if is_pooled else []
        self._prefetch(manifest, [*baseline_days, *recent])
        pairs = (
            [(day, recipe) for day in baseline_days for recipe in manifest.recipes]
            if _has_few_versions(manifest)
            else []
        )
        self._resamples.look_up(
            [(day, recipe) for day, recipe in pairs if self._profiles_of(day).index_of(recipe) is None]
        )
        self._remember(manifest, sums)
        drifts = [
            self._drift(manifest, *pair, baseline_days, recent) for pair in zip(manifest.recipes, sums, strict=True)
        ]
        alerts, changed_inputs = _alerts(manifest.recipes, drifts)
        changes = {
            "alerts": alerts,
            "input_changes": changed_inputs,
            "drift_note": _drift_note(manifest.recipes, drifts),
            # A day that could not be read is left out of the record, so that the next run tries it again.
            "baseline": _baseline_marks(
                [other for other in baseline_days if self._is_readable(other, manifest)], baseline
            ),
        }
        tables = {"drift": [drift.table for drift in drifts], "scores": [drift.scores for drift in drifts]}
        return PendingCommit(manifest.model_copy(update=changes), tables)

    def _drift(
        self,
        day: ManifestHeader,
        recipe: Recipe,
        summed: DriftInputs,
        baseline_days: list[ManifestHeader],
        recent: list[ManifestHeader],
    ) -> _Drift:
        """Judge the drift of one model's rows.

        With a fixed baseline, a day of few rows is pooled with the days just before it, which are in `recent`.
        """
        monitor = Settings.from_stored(recipe.settings).monitor
        today = summed.profile
        days = []
        remarks = Counter[str]()
        for other in baseline_days:
            profile, is_comparable, remark = self._as_baseline(other, day, recipe, bool(today.rows))
            if profile and profile.rows:
                days.append(BaselineDay(profile, is_comparable, _alerted(other, monitor.baseline)))
            remarks.update(filter(None, [remark or _why_unusable(profile)]))
        note = "; ".join(
            f"{count} of the baseline's {len(baseline_days)} days {remark}" for remark, count in remarks.items()
        )
        if not baseline_days:
            why = "none of its days is published" if day.partition.date else "the job has no days"
            note = f"the baseline is empty: {why}"
        before = self._comparable_days(recipe, recent) if monitor.baseline.first and today.rows < POOLED_ROWS else days
        false_alarms = FALSE_ALARMS / len(day.recipes)  # or a thousand versions would alert on most days
        table, causes = drift_table(today, days, monitor.alerts, note or None, before, false_alarms)
        psi, score_causes = score_drift(summed.scores, today, days, before, monitor.alerts, false_alarms)
        causes |= {SCORE: next(filter(None, score_causes))} if any(score_causes) else {}
        scores = with_drift(summed.scores, psi, score_causes)
        return _Drift(
            with_version(table, recipe.version), scores, causes, input_changes(today, days, causes), note or None
        )

    def with_scores(self, manifest: Manifest, sums: Sequence[DriftInputs]) -> PendingCommit:
        """Make `scores` for a day that was published before that table existed.

        Its drift and alerts stay as they are.
        """
        baseline_days = self._window(manifest.partition, _baseline_of(manifest))
        self._prefetch(manifest, baseline_days)
        self._remember(manifest, sums)
        tables = []
        for recipe, summed in zip(manifest.recipes, sums, strict=True):
            alerts = Settings.from_stored(recipe.settings).monitor.alerts
            psi, _ = score_drift(
                summed.scores, summed.profile, self._comparable_days(recipe, baseline_days), (), alerts
            )
            tables.append(with_drift(summed.scores, psi, [None] * len(summed.scores)))
        return PendingCommit(manifest, {"scores": tables})

    def is_outdated(self, day: Entry) -> bool:
        """Say whether a day's baseline has changed since its drift was made."""
        try:
            baseline = _baseline_of(day)
        except JobRefused:  # a later release's day is left to that release
            return False
        baseline_days = self._window(day.partition, baseline)
        if day.baseline_id == baseline_id(_baseline_marks(baseline_days, baseline)):
            return False
        self._prefetch(day, baseline_days)
        readable = [other for other in baseline_days if self._is_readable(other, day)]
        return day.baseline_id != baseline_id(_baseline_marks(readable, baseline))

    def _comparable_days(self, recipe: Recipe, others: Iterable[ManifestHeader]) -> list[BaselineDay]:
        """Return the profiles of those of the days that have rows of a model comparable with this recipe."""
        indices = ((other, self._profiles_of(other).index_of(recipe)) for other in others)
        profiles = (self._profiles_of(other).at(index) for other, index in indices if index is not None)
        return [BaselineDay(profile, comparable=True) for profile in profiles if profile and profile.rows]

    def _as_baseline(
        self, other: ManifestHeader, day: ManifestHeader, recipe: Recipe, has_rows: bool
    ) -> tuple[Profile | None, bool, str | None]:
        """Return the profile of the baseline day `other`, whether it is comparable, and any remark for the drift note.

        If `other` had another model or fill, a sample of it is explained again with this recipe where possible.
        `has_rows` says whether the recipe has any rows on `day`.
        """
        profiles = self._profiles_of(other)
        if (index := profiles.index_of(recipe)) is not None:
            return profiles.at(index), True, None
        sample: Profile | str = "this day has no rows"
        if not _has_few_versions(day):
            if recipe.version not in profiles.by_version:
                return None, False, "have no rows of that version"
            sample = "there are too many versions to explain them again"
        elif has_rows:
            sample = self._resamples.profile(other, recipe)
        if isinstance(sample, Profile):
            return sample, True, "had another model or fill, so a sample of each was explained again"
        remark = f"are not comparable, so only their inputs are checked: they had another model or fill, and {sample}"
        return profiles.at(profiles.by_version.get(recipe.version, 0)), False, remark

    def _is_readable(self, other: ManifestHeader, day: ManifestHeader) -> bool:
        """Say whether a baseline day's profiles can be read. A day whose profiles are not needed counts as readable."""
        return not self._is_needed(other, day) or bool(self._profiles_of(other).load())

    def _is_needed(self, other: ManifestHeader, day: ManifestHeader) -> bool:
        return any(self._profiles_of(other).index_of(recipe) is not None for recipe in day.recipes)

    def _window(self, partition: Partition, baseline: Baseline) -> list[ManifestHeader]:
        """Return the known days in a partition's baseline."""
        dates = baseline.dates(partition.date) if partition.date else []
        return [self._by_date[date] for date in dates if date in self._by_date]

    def _prefetch(self, day: ManifestHeader, others: Sequence[ManifestHeader]) -> None:
        """Fetch at once the profiles with which a day is to be compared, and forget those of all other days."""
        self._profiles = {(other.partition, other.run_id): self._profiles_of(other) for other in others}
        needed = {other.partition: self._profiles_of(other) for other in others if self._is_needed(other, day)}
        self._store.root.map(_DayProfiles.load, needed.values())

    def _profiles_of(self, day: ManifestHeader) -> _DayProfiles:
        key = day.partition, day.run_id
        if key not in self._profiles:
            self._profiles[key] = _DayProfiles(self._store, day)
        return self._profiles[key]

    def _remember(self, day: ManifestHeader, sums: Sequence[DriftInputs]) -> None:
        self._profiles[day.partition, day.run_id] = _DayProfiles(self._store, day, sums)


def _has_few_versions(day: ManifestHeader) -> bool:
    return len(day.recipes) <= FEW_VERSIONS


def _alerts(recipes: Sequence[Recipe], drifts: Sequence[_Drift]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each feature's commonest cause among the versions, and its input change in the first version with it.

    The `drift` table has every version's cause.
    """
    models_by_cause: dict[str, dict[str, list[int]]] = {}
    for model, drift in enumerate(drifts):
        for feature, cause in drift.causes.items():
            models_by_cause.setdefault(feature, {}).setdefault(cause, []).append(model)
    commonest = {
        feature: max(causes.items(), key=lambda pair: len(pair[1])) for feature, causes in models_by_cause.items()
    }
    alerts, changes = {}, {}
    for feature, (cause, models) in sorted(commonest.items(), key=lambda pair: -len(pair[1][1])):
        alerts[feature] = _versions_prefix([recipes[model] for model in models], recipes) + cause
        if change := drifts[models[0]].input_changes.get(feature):
            changes[feature] = change
    return alerts, changes


def _drift_note(recipes: Sequence[Recipe], drifts: Sequence[_Drift]) -> str | None:
    """Join the versions' drift notes into one text, the commonest first."""
    recipes_by_note: dict[str, list[Recipe]] = {}
    for recipe, drift in zip(recipes, drifts, strict=True):
        if drift.note:
            recipes_by_note.setdefault(drift.note, []).append(recipe)
    ranked = sorted(recipes_by_note.items(), key=lambda pair: -len(pair[1]))
    notes = [note if len(noted) == len(recipes) else _versions_prefix(noted, recipes) + note for note, noted in ranked]
    if len(notes) > LISTED_NOTES:
        notes[LISTED_NOTES:] = ["the table `drift` has the notes of other versions"]
    return "; ".join(notes) or None


def _versions_prefix(chosen: Sequence[Recipe], recipes: Sequence[Recipe]) -> str:
    """Return the words that say which of a day's versions a remark is about."""
    if len(recipes) == 1:
        return ""
    if len(chosen) == len(recipes):
        return f"all {len(recipes):,} model versions: "
    return f"model version {chosen[0].version}{f' and {len(chosen) - 1:,} more' if len(chosen) > 1 else ''}: "


def _baseline_of(day: ManifestHeader) -> Baseline:
    return Settings.from_stored(day.recipe.settings).monitor.baseline


def _alerted(day: ManifestHeader, baseline: Baseline) -> list[str]:
    """List the features that alerted on a baseline day.

    Alerts on the days of a fixed baseline are ignored, since those days could otherwise depend on each other in a
    circle.
    """
    return [] if baseline.first else sorted(day.alerts)


def _baseline_marks(days: list[ManifestHeader], baseline: Baseline) -> dict[str, str]:
    """Return a fingerprint for each baseline day, by which a later run sees whether the baseline has changed."""
    fixed = bool(baseline.first)
    return dict([_mark(day.partition.date, day.run_id, *(() if fixed else day.alerts)) for day in days])


@lru_cache(maxsize=MAX_BASELINE_DAYS)
def _mark(date: dt.date, run_id: str, *alerted: str) -> tuple[str, str]:
    return str(date), fingerprint(run_id, sorted(alerted))[:16]


def _why_unusable(profile: Profile | None) -> str | None:
    """Say why a baseline day cannot be used, in words that follow "2 of the baseline's 7 days"."""
    if profile is None:
        return "have a damaged summary"
    return None if profile.rows else "have no rows"
