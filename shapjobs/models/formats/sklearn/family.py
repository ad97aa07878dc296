"""Defines `Family`, which describes what one kind of estimator computes, and finds the family of an estimator."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from shapjobs.errors import JobRefused, gist
from shapjobs.models.formats.sklearn.steps.through import through
from shapjobs.models.formats.sklearn.wrappers import class_name, unwrap_pipeline
from shapjobs.models.structure.functions import Link, apply, both_classes
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, Step, outputs_of


class Family:
    """Describes an estimator's methods. This base class serves an estimator about which nothing is known.

    `predict`, `decision_function` and `predict_proba` predict nothing here. Each returns an expression for the
    estimator's method of that name, with a Score for each output column. `call_estimator` calls the estimator itself.
    """

    link: Link | None = None  # set if the response is a link of margins; a sigmoid's margin must be `raw`

    def __init__(self, estimator: Any, inputs: Inputs) -> None:
        self.estimator = estimator
        self.inputs = inputs
        self.name = type(estimator).__name__

    def predict(self) -> list[Score]:
        raise self.unknown()

    def decision_function(self) -> list[Score]:
        raise self.unknown()

    def predict_proba(self) -> list[Score]:
        raise self.unknown()

    def votes(self) -> list[Score]:
        """Describe a score for each class, which is 1 where the classifier predicts it and 0 elsewhere."""
        if not hasattr(self.estimator, "decision_function"):
            raise Unsupported(f"the labels that {self.name} predicts are not read")
        scores = self.decision_function()
        if len(scores) == 1:
            return both_classes(apply(lambda margin: (margin > 0).astype(margin.dtype), scores[0]))
        return outputs_of(Step(_one_hot_argmax, tuple(scores)), len(scores))

    def raw(self) -> list[Score]:
        """Describe the first of `decision_function`, `predict_proba` and `predict` that the estimator has."""
        return getattr(self, self._raw_method)()

    def call_estimator(self, method: str, table: Any) -> Any:
        """Call the final estimator on a transformed table. `method` is "raw", or the name of one of its methods."""
        return getattr(self.estimator, self.method_name(method))(table)

    def call_whole_model(self, method: str, outermost: Any, given: Any, transformed: Callable[[], Any]) -> Any:
        """Call the user's whole model, `outermost`, on the untransformed table `given`.

        `transformed()` makes the final estimator's input, for a family that needs it.
        """
        return getattr(outermost, self.method_name(method))(given)

    def method_name(self, method: str) -> str:
        return self._raw_method if method == "raw" else method

    def expect_offsets(self) -> None:
        """Prepare for a job with offsets: from now on, predict and describe the estimator at an offset of 0."""

    @property
    def raw_scale(self) -> str:
        return "probability" if self._raw_method == "predict_proba" else "raw"

    @property
    def _raw_method(self) -> str:
        return next(name for name in ("decision_function", "predict_proba", "predict") if hasattr(self.estimator, name))

    def unknown(self) -> Unsupported:
        return Unsupported(f"{self.name} is not made of trees or of terms in one column")


class Linked(Family):
    """Describes a family whose estimators pass their margins through a link."""

    link: Link

    def margins(self) -> list[Score]:
        raise self.unknown()

    def predict(self) -> list[Score]:
        if len(getattr(self.estimator, "classes_", ())):
            raise Unsupported(f"the labels that {self.name} predicts are not read")
        return self.link.of(self.margins())

    def decision_function(self) -> list[Score]:
        return self.margins()

    def predict_proba(self) -> list[Score]:
        scores = self.link.of(self.margins())
        return both_classes(scores[0]) if len(scores) == 1 else scores


Kind = TypeVar("Kind", bound=type[Family])

_FAMILIES: dict[str, type[Family]] = {}


def register_family(package: str, *classes: str) -> Callable[[Kind], Kind]:
    """Register a family for these classes of a package, which need not be installed."""

    def register(family: Kind) -> Kind:
        _FAMILIES.update({f"{package}.{name}": family for name in classes or ("*",)})
        return family

    return register


def family_of(estimator: Any, inputs: Inputs) -> Family:
    """Return the family of the estimator at the end of any pipelines and wrappers."""
    return family_after(*unwrap_pipeline(estimator), inputs)


def family_after(steps: Sequence[Any], final: Any, inputs: Inputs) -> Family:
    """Return the family of the estimator `final`, whose inputs are what `steps` make of `inputs`."""
    name = class_name(final)
    family = _FAMILIES.get(name) or _FAMILIES.get(name.partition(".")[0] + ".*", Family)
    if family is not Family and name.startswith("sklearn."):
        try:
            check_is_fitted(final)
        except ValueError as error:
            raise JobRefused(gist(error)) from None
    return family(final, through(steps, inputs, input_count(final)) if steps and family is not Family else inputs)


def input_count(estimator: Any) -> int | None:
    return getattr(estimator, "n_features_in_", None) or len(getattr(estimator, "feature_names_", ())) or None


def _one_hot_argmax(*margins: np.ndarray) -> list[np.ndarray]:
    best = np.argmax(margins, axis=0)
    return [(best == index).astype(margins[0].dtype) for index in range(len(margins))]
