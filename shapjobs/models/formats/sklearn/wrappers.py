"""Takes apart pipelines, and wrappers such as a grid search that only pass on an inner estimator's scores."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import joblib
from sklearn.pipeline import Pipeline

from shapjobs.errors import JobRefused, listed

PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline", "feature_engine.Pipeline")
# Families read attributes that a library may rename or reshape. Such a model can still be asked for predictions.
UNEXPECTED = (AttributeError, LookupError, TypeError, ValueError)
_THRESHOLDS = ("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV")


class ScorecardBinning:
    """Presents the binning of an optbinning Scorecard as a transformer."""

    def __init__(self, scorecard: Any) -> None:
        self.scorecard = scorecard
        self.variable_names = scorecard.binning_process_.variable_names

    def transform(self, table: Any) -> Any:
        card = self.scorecard
        metrics = {"metric_special": card._metric_special, "metric_missing": card._metric_missing}
        return card.binning_process_.transform(table, **metrics)


def class_name(estimator: Any) -> str:
    """Return a name such as `sklearn.Ridge`. A subclass may predict differently, and has a name of its own."""
    return f"{type(estimator).__module__.partition('.')[0]}.{type(estimator).__name__}"


def unwrap_pipeline(estimator: Any) -> tuple[list[Any], Any]:
    """Unwrap pipelines and wrappers. Return the transformers in order, and the final estimator."""
    name = class_name(estimator)
    if type(estimator).__module__.startswith("sklearn.model_selection") and hasattr(estimator, "best_estimator_"):
        return unwrap_pipeline(estimator.best_estimator_)
    if name == "sklearn.FrozenEstimator":
        return unwrap_pipeline(estimator.estimator)
    if name in _THRESHOLDS:
        return unwrap_pipeline(getattr(estimator, "estimator_", estimator.estimator))
    if name == "optbinning.Scorecard" and getattr(estimator, "estimator_", None) is not None:
        steps, final = unwrap_pipeline(estimator.estimator_)
        return [ScorecardBinning(estimator), *steps], final
    if name in PIPELINES:
        steps, final = unwrap_pipeline(estimator.steps[-1][1])
        return transformers([step for _, step in estimator.steps[:-1]]) + steps, final
    if name.startswith("sklearn.") and getattr(estimator, "n_jobs", None):
        estimator = copy.copy(estimator)
        estimator.n_jobs = 1
        estimator.verbose = 0
    return [], estimator


def transformers(steps: list[Any]) -> list[Any]:
    """Keep the steps that act on rows to be scored. A resampler acts only in training."""
    acting = (step for step in steps if step not in (None, "passthrough") and not hasattr(step, "fit_resample"))
    return [step.estimator if class_name(step) == "sklearn.FrozenEstimator" else step for step in acting]


def children(estimator: Any) -> Iterator[Any]:
    """Yield the estimators among an estimator's attributes, including those in lists and in named steps."""
    pending = list(vars(estimator).values())
    while pending:
        value = pending.pop()
        if isinstance(value, list | tuple):
            pending += value
        elif not isinstance(value, type) and hasattr(value, "__dict__") and _is_estimator(type(value)):
            yield value


def _is_estimator(kind: type) -> bool:
    return any(hasattr(kind, method) for method in ("fit", "predict", "predict_proba"))


def parts_of(estimator: Any) -> list[Any]:
    """List an estimator and every estimator nested in it."""
    parts = [estimator]
    seen = {id(estimator)}
    for part in parts:
        for child in children(part) if hasattr(part, "__dict__") else ():
            if id(child) not in seen:
                seen.add(id(child))
                parts.append(child)
    return parts


def sequentially() -> Any:
    """Return a context in which no `n_jobs`, however deep in a model, starts workers.

    The cluster supplies the parallelism.
    """
    return joblib.parallel_config(backend="sequential")


def transformed(steps: Sequence[Any], table: Any) -> Any:
    with sequentially():
        for step in transformers(list(steps)):
            table = step.transform(table)
    return table


def split_after(estimator: Any, name: str) -> tuple[list[Any], Any]:
    """Cut a pipeline after the step `name`. Return the transformers up to the cut, and the rest as an estimator."""
    steps, final = unwrap_pipeline(estimator)
    named = [pair for part in parts_of(estimator) if class_name(part) in PIPELINES for pair in part.steps]
    index_of = {
        key: index
        for index, step in enumerate(steps)
        for key, part_step in named
        if transformers([part_step]) == [step]
    }
    if name not in index_of:
        known = f"Its steps are {listed(list(index_of))}." if index_of else "It is not a pipeline with transformers."
        raise JobRefused(f"players.after_step: the model has no step {name!r} before its estimator. {known}")
    rest = [*steps[index_of[name] + 1 :], final]
    return steps[: index_of[name] + 1], Pipeline([(str(i), step) for i, step in enumerate(rest)]) if rest[1:] else final
