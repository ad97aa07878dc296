"""The base values of a day that has stored none, because its rows expired before there was a `scores` table."""

from functools import lru_cache

import numpy as np

from shapjobs.store.layout import Store
from shapjobs.store.records import Recipe
from shapjobs.tables.day import Day


def frozen_base_values(day: Day, recipe: Recipe) -> np.ndarray:
    return _base_values(day.store, recipe.model_dump_json(by_alias=True))


@lru_cache(maxsize=8)
def _base_values(store: Store, recipe: str) -> np.ndarray:
    """From the frozen model. NaN where each row had a base value of its own."""
    from shapjobs.pipeline.recipes.prepare import load_recipe

    explainer = load_recipe(Recipe.model_validate_json(recipe), store.frozen).explainer
    model = explainer.model
    if model.spec.offset_column or model.spec.label_column:
        return np.full(len(model.reported), np.nan)
    if explainer.fill.size:
        return explainer.fill.predictions.mean(axis=0)
    assert model.structure and model.structure.margins.forest
    return model.structure.margins.forest.cover_mean() + model.structure.margins.constants
