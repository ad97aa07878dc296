"""Pipelines, and the wrappers that only pass a score on."""

import copy
from collections.abc import Iterator
from typing import Any

import joblib

PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline")
_THRESHOLDS = ("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV")


def class_name(estimator: Any) -> str:
    """Such as `sklearn.Ridge`. A subclass may predict differently, and has a name of its own."""
    return f"{type(estimator).__module__.partition('.')[0]}.{type(estimator).__name__}"


def taken_apart(estimator: Any) -> tuple[list[Any], Any]:
    """The transformers in order, and the estimator after them."""
    name = class_name(estimator)
    if type(estimator).__module__.startswith("sklearn.model_selection") and hasattr(estimator, "best_estimator_"):
        return taken_apart(estimator.best_estimator_)
    if name == "sklearn.FrozenEstimator":
        return taken_apart(estimator.estimator)
    if name in _THRESHOLDS:
        return taken_apart(getattr(estimator, "estimator_", estimator.estimator))
    if name in PIPELINES:
        steps, final = taken_apart(estimator.steps[-1][1])
        return transformers([step for _, step in estimator.steps[:-1]]) + steps, final
    if name.startswith("sklearn.") and getattr(estimator, "n_jobs", None):
        estimator = copy.copy(estimator)
        estimator.n_jobs = 1
        estimator.verbose = 0
    return [], estimator


def transformers(steps: list[Any]) -> list[Any]:
    """Those that act on rows to be scored. A resampler acts only in training."""
    acting = (step for step in steps if step not in (None, "passthrough") and not hasattr(step, "fit_resample"))
    return [step.estimator if class_name(step) == "sklearn.FrozenEstimator" else step for step in acting]


def children(estimator: Any) -> Iterator[Any]:
    """The estimators among its attributes, also in lists and in named steps."""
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
    """It and all that lies inside it."""
    parts = [estimator]
    seen = {id(estimator)}
    for part in parts:
        for child in children(part) if hasattr(part, "__dict__") else ():
            if id(child) not in seen:
                seen.add(id(child))
                parts.append(child)
    return parts


def sequentially() -> Any:
    """A context in which no `n_jobs`, however deep in a model, starts workers. The cluster supplies the parallelism."""
    return joblib.parallel_config(backend="sequential")
