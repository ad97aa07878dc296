"""Finds the meaning and the base value of a published score, and refuses `reasons` that were meant for another."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from shapjobs.config.job import Job
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.output.recipes.changes import comparable
from shapjobs.output.recipes.prepare import frozen_models, load_recipe, meaning_of
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import ManifestHeader, Meaning, Recipe
from shapjobs.output.tables.day import Day


def recipe_meaning(recipe: Recipe, store: Store) -> Meaning | None:
    """Return the unit of a recipe's score and, for a binary classifier, the class that it scores.

    Manifests before stored format 5 lack these, so they come from the frozen model, if that can be loaded.
    """
    return recipe.meaning or _of_frozen_model(store, recipe.model_dump_json(by_alias=True))


@lru_cache(maxsize=16)
def _of_frozen_model(store: Store, recipe: str) -> Meaning | None:
    with suppress(ShapjobsError):
        return meaning_of(frozen_models(Recipe.model_validate_json(recipe), store.frozen)[0])
    return None


def frozen_base_values(day: Day, recipe: Recipe) -> np.ndarray:
    """Return each output's base value, for a day whose rows expired before there was a `scores` table."""
    return _base_values(day.store, recipe.model_dump_json(by_alias=True))


@lru_cache(maxsize=8)
def _base_values(store: Store, recipe: str) -> np.ndarray:
    """Compute the base values from the frozen model. They are NaN if each row had a base value of its own."""
    explainer = load_recipe(Recipe.model_validate_json(recipe), store.frozen).explainer
    model = explainer.model
    if model.spec.offset_column or model.spec.label_column:
        return np.full(len(model.reported_outputs), np.nan)
    if explainer.fill.size:
        return explainer.fill.predictions.mean(axis=0)
    # The fill path_dependent has no background rows, so its base is the trees' mean, weighted by training cover.
    assert model.structure and model.structure.margins.forest
    return model.structure.margins.forest.cover_mean() + model.structure.margins.constants


def refuse_inherited_reasons(
    job: Job, recipes: Sequence[Recipe], nearest_day: ManifestHeader | None, store: Store
) -> None:
    """Refuse to apply the job-level `reasons` to these models, if they were written for another kind of score.

    `job` is the job as it applies to one listed model. If that has no `reasons` of its own, and the keys that depend on
    the score are those of the nearest published day, then that day's model must score the same thing as these.
    """
    if job.reasons is None or job.has_own_reasons:
        return
    new = recipes[0]
    meanings = [recipe.meaning for recipe in recipes]
    published_reasons = nearest_day and Settings.from_stored(nearest_day.recipe.settings).reasons
    if nearest_day and published_reasons and published_reasons.score_dependent_keys == job.reasons.score_dependent_keys:
        published_recipe = nearest_day.recipe
        if not (comparable(published_recipe, new) and published_recipe.settings["model"] == new.settings["model"]):
            meanings.insert(0, recipe_meaning(published_recipe, store))
    refuse_two_meanings(meanings)


def refuse_two_meanings(meanings: Sequence[Meaning | None]) -> None:
    first, *others = dict.fromkeys(meanings)
    if others:
        raise JobRefused(
            f"the job's `reasons` were for {first or 'a model that cannot be loaded'}, and would pass unchanged to a "
            f"model that gives {others[0]}. State `adverse`, and any `when`, `min_value` and `output`, in a `reasons` "
            "key of that model's own, as in model: {path: ..., reasons: {adverse: higher}}."
        )
