"""Says what a day's values mean, and by which rules it alerts, in sentences."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from shapjobs.common.fingerprint import fingerprint
from shapjobs.common.text import fill_in_words, unit
from shapjobs.config.model import ModelSettings
from shapjobs.config.monitoring import Alerts
from shapjobs.config.settings import Settings
from shapjobs.errors import ShapjobsError
from shapjobs.output.recipes.prepare import Prepared, load_recipe
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, Recipe
from shapjobs.output.tables.day import Day
from shapjobs.pipeline.plan.pilot import check_first_rows, run_pilot
from shapjobs.reports.stability import measure_stability
from shapjobs.sources.input import Input

_SCALES = {
    "log_odds": "0 is an even chance, and +0.7 about doubles the odds",
    "probability": "+0.01 is one percentage point",
    "response": "what the model predicts, in the unit of its target",
    "loss": "a positive value made the model's error on that row larger",
}
_RAW_BY_LINK = {
    "sigmoid": f"Scores are in log-odds: {_SCALES['log_odds']}.",
    "softmax": "A score is its class's log-probability, up to a constant.",
    "exp": "A score is the logarithm of the prediction, so +0.7 about doubles that.",
    "identity": "A score is the model's prediction itself.",
}
_RAW = "Scores are the model's raw output. For most classifiers that is in log-odds, where 0 is an even chance."


def scale_in_words(scale: str, link: str | None, model: ModelSettings) -> str:
    if points := model.points:
        formula = f"{points.offset:g} {'−' if points.factor < 0 else '+'} {abs(points.factor):g}"
        return f"Scores are in points: {formula} × the {unit(model.output)}."
    return f"Scores are in {unit(scale)}: {_SCALES[scale]}." if scale in _SCALES else _RAW_BY_LINK.get(link or "", _RAW)


class Meanings:
    """Collects the report's descriptions of what the values mean, with one for each distinct model, fill and settings.

    Only the last day's model is loaded, for its link and stability.
    """

    def __init__(self, store: Store, source: Input | None, last: Manifest, versions: Collection[str | None]) -> None:
        self._versions = versions
        self.found: list[dict[str, Any]] = []
        self._store = store
        self._indices = dict[str, int]()
        self._last = last.recipe
        self._link = None
        self._stability = None
        with suppress(ShapjobsError):  # the input may be gone, or the model's library
            prepared = load_recipe(last.recipe, store.frozen)
            self._link = prepared.model.link.kind if prepared.model.link else None
            self._stability = _stability_in_words(prepared, source, last) if source else None

    def of(self, day: Manifest) -> dict[str, int]:
        """Map each of a day's model versions to the index of its description in `found`, adding any new one."""
        return {
            recipe.version or "": self._index_of(day, recipe)
            for recipe in day.recipes
            if recipe.version in self._versions
        }

    def _index_of(self, day: Manifest, recipe: Recipe) -> int:
        key = fingerprint(recipe.settings, recipe.row_model_id, recipe.fill_id, recipe.version)
        if key not in self._indices:
            self._indices[key] = len(self.found)
            self.found.append(self._meaning(day, recipe))
        return self._indices[key]

    def _meaning(self, day: Manifest, recipe: Recipe) -> dict[str, Any]:
        job = Settings.from_stored(recipe.settings)
        (run, *_) = Day(self._store, day).by_model("runs")[day.recipes.index(recipe)].to_pylist()
        is_last = (recipe.row_model_id, recipe.fill_id) == (self._last.row_model_id, self._last.fill_id)
        sentences = [
            scale_in_words(run["scale"], self._link if is_last else None, job.model),
            *_game_in_words(job, run),
        ]
        if is_last and self._stability:
            sentences.append(f"The background is a sample too: {self._stability}.")
        return {
            "sentences": sentences,
            "selection": job.reasons.when.in_words if job.reasons and job.reasons.when else None,
            "rules": _rules(job.monitor.alerts),
            "outputs": recipe.outputs,
            "top_classes": job.top_classes,
            "features": list(recipe.players),
            "ids": f"{f'{recipe.model_uri} · ' if recipe.model_uri else ''}"
            f"model_id {recipe.row_model_id[:16]} · fill_id {recipe.fill_id}",
        }


def _game_in_words(job: Settings, run: dict[str, Any]) -> Iterator[str]:
    if job.model.minus:
        yield "They explain this model's output less that of the model under model.minus."
    fill = fill_in_words(run["fill"], run["background_size"])
    missing = "Missing values in the data are not filled; the model sees them as they are."
    yield f"The fill is {run['fill']}: {fill}. {missing}"
    base = "its own base value" if job.model.offset_column or job.model.label_column else "the base value"
    certainty = "sampled, and each has a standard error" if run["method"] == "sampled" else "exact"
    yield f"A row's attributions lead from {base} to its prediction. They are {certainty}."
    for group, columns in job.players.groups.items():
        yield f"{group} is one feature, made of the columns {', '.join(columns)}."
    if job.players.links:
        yield f"Features act together only along the job's {len(job.players.links)} links."


def _rules(alerts: Alerts) -> list[str]:
    conditions = [f"the PSI is over {alerts.psi:g}"]
    if alerts.beyond_usual:
        conditions.append(f"it is {alerts.beyond_usual:g} times the most among the baseline's own days")
    if alerts.least_impact:
        conditions.append(f"the change moves the score by {alerts.least_impact:.0%} of its spread")
    by_mean = "" if alerts.mode == "thresholds" else "mean or its "
    return [
        "An input alerts if it breaks: if it goes null or constant, leaves its range, or its mean jumps.",
        "The population stability index, or PSI, measures how far a day's attributions are from the baseline's. It "
        f"is 0 for the same distribution. A feature alerts if {', and '.join(conditions)}.",
        "The order of the features is compared too, by a measure of agreement called NDCG, which is 1 for the same "
        f"order. The feature that changed most alerts if that falls below {alerts.ndcg:g}.",
        f"The score alerts if its {by_mean}distribution moves by more than chance, and by more than the baseline's own "
        "days differ.",
        f"Ignored: {', '.join(alerts.ignore) or 'no feature'}.",
    ]


def _stability_in_words(prepared: Prepared, source: Input, day: Manifest) -> str | None:
    dataset = source.dataset(source.files_of(day.partition))
    rows = check_first_rows(prepared, dataset, dataset.schema(prepared.column_uses()))
    stability = measure_stability(prepared.explainer, rows, run_pilot(prepared, dataset, rows).seconds_per_row)
    return stability.in_words if stability else None
