"""Finds which columns an estimator was fitted on, and which of them it needs in order to score."""

from collections.abc import Collection, Sequence
from typing import Any

from shapjobs.config.model import ModelSettings
from shapjobs.models.files import Examples, with_spaces
from shapjobs.models.formats import booster_library
from shapjobs.models.formats.sklearn.wrappers import class_name, parts_of, unwrap_pipeline

_HAVE_MEMBERS = (
    *("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
    *("OneVsRestClassifier", "MultiOutputRegressor"),
)


def stored_names(estimator: Any) -> list[str]:
    """Return the column names that the estimator recorded in training, or an empty list."""
    steps, final = unwrap_pipeline(estimator)
    first = steps[0] if steps else final
    names = list(map(str, getattr(estimator, "feature_names_in_", getattr(first, "feature_names_in_", []))))
    if not names and booster_library(first) == "catboost":  # it has its own attribute, with numbers for no names
        names = [] if all(name.isdecimal() for name in first.feature_names_ or ()) else list(first.feature_names_)
    members = [] if names else _members(first, class_name(first).removeprefix("sklearn."))
    return stored_names(members[0]) if members else names


def fitted_names(estimator: Any, known: Collection[str]) -> list[str]:
    """Return the column names of training, undoing LightGBM's changes to them with the help of the `known` names."""
    stored = stored_names(estimator)
    if set(stored) <= set(known) or not any(booster_library(part) == "lightgbm" for part in parts_of(estimator)):
        return stored
    return [] if stored == [f"Column_{i}" for i in range(len(stored))] else with_spaces(stored, known)


def needed_features(estimator: Any, fitted: Sequence[str], spec: ModelSettings, examples: Examples) -> list[str] | None:
    """List the features if they are fewer than the columns of training, or else return None.

    A column is left out if model.features omits it, or if the pipeline drops it and the data lacks it.
    """
    if spec.features:
        left_out = set(fitted) - set(spec.features) if set(spec.features) < set(fitted) else set()
    else:
        left_out = examples.absent(dropped_columns(estimator, fitted))
    return [name for name in fitted if name not in left_out] if left_out else None


def dropped_columns(estimator: Any, fitted: Sequence[str]) -> set[str]:
    """Return the columns that provably reach no step."""
    steps, final = unwrap_pipeline(estimator)
    first = steps[0] if steps else final
    name = class_name(first).removeprefix("sklearn.")
    if name == "Pipeline":
        return dropped_columns(first, fitted)
    if name == "ColumnTransformer" and len(getattr(first, "feature_names_in_", ())) == len(fitted):
        acting = (key for key, inner, _ in first.transformers_ if inner != "drop")
        read = {int(index) for key in acting for index in first._transformer_to_input_indices[key]}
        return {column for index, column in enumerate(fitted) if index not in read}
    members = _members(first, name)
    return set.intersection(*(dropped_columns(member, fitted) for member in members)) if members else set()


def _members(part: Any, name: str) -> list[Any]:
    """List the fitted estimators to which `part` passes its input, or none if `part` may also read that input."""
    if name == "FeatureUnion":
        return [inner for _, inner in part.transformer_list if inner != "drop"]
    if name == "CalibratedClassifierCV":
        return [fold.estimator for fold in getattr(part, "calibrated_classifiers_", ())]
    if name == "TransformedTargetRegressor":
        return [part.regressor_] if hasattr(part, "regressor_") else []
    if name in _HAVE_MEMBERS and not getattr(part, "passthrough", False):
        return list(getattr(part, "estimators_", ()))
    return []
