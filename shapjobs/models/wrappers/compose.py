"""Makes the model that a job explains, from the user's own: as it is, less another, or as a loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.model import Model

Spec = TypeVar("Spec", bound=ModelSettings)

_OF_THE_WHOLE = ("output", "points", "label_column", "loss")


def composed(spec: Spec, load: Callable[[Spec, bool], Model]) -> Model:
    """Load the model that a job explains. `load` takes one model's own section, and whether that is `minus`."""
    if spec.classes:
        raise JobRefused("model.classes pairs the classes of a second model. Move it into model.minus.")
    if not (spec.minus or spec.label_column):
        return load(spec, False)
    from shapjobs.models.wrappers.difference import difference  # these import pandas
    from shapjobs.models.wrappers.loss import loss_kind, loss_of

    asked = {"output": "response", "points": None} if spec.label_column else {}
    first = load(spec.model_copy(update=asked | {"minus": None, "label_column": None, "loss": None}), False)
    resolved = first.spec.model_copy(update={key: getattr(spec, key) for key in _OF_THE_WHOLE})
    if not spec.minus:
        return loss_of(resolved, first)
    inherited = {key: getattr(spec, key) for key in ("output", "points") if key not in spec.minus.model_fields_set}
    second = load(spec.minus.model_copy(update=inherited | asked), True)  # type: ignore[arg-type]
    minus = second.spec.model_copy(update={"output": "raw", "points": None} if asked else {})
    resolved = resolved.model_copy(update={"minus": minus})
    first, second = _scoring_one_class(first, second), _scoring_one_class(second, first)
    if not spec.label_column:
        return difference(resolved, first, second)
    if loss_kind(resolved, first) != loss_kind(resolved, second):
        raise JobRefused("one model is a classifier, and the other is not. Set model.loss.")
    return difference(resolved, loss_of(resolved, first), loss_of(resolved, second))


def _scoring_one_class(model: Model, other: Model) -> Model:
    """Let a function that returns both classes stand for the second, if it is beside a binary classifier."""
    from shapjobs.models.formats.python import FunctionPredictor

    if isinstance(model.predictor, FunctionPredictor) and other.scored_class:
        return replace(model, predictor=replace(model.predictor, one_output=True))
    return model
