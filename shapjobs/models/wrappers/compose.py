"""Makes the model that a job explains from the user's own: unchanged, minus another model, or as a loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.model import Model

Spec = TypeVar("Spec", bound=ModelSettings)

_KEYS_OF_THE_WRAPPER = ("output", "points", "label_column", "loss")


def composed(spec: Spec, load: Callable[[Spec, bool], Model]) -> Model:
    """Load the model that a job explains. `load` takes one model's settings, and True if that model is `minus`."""
    if spec.classes:
        raise JobRefused("model.classes pairs the classes of a second model. Move it into model.minus.")
    if not (spec.minus or spec.label_column):
        return load(spec, False)
    from shapjobs.models.wrappers.difference import difference  # these import pandas
    from shapjobs.models.wrappers.loss import loss_kind, loss_of

    for_loss = {"output": "response", "points": None} if spec.label_column else {}
    first = load(spec.model_copy(update=for_loss | {"minus": None, "label_column": None, "loss": None}), False)
    resolved = first.spec.model_copy(update={key: getattr(spec, key) for key in _KEYS_OF_THE_WRAPPER})
    if not spec.minus:
        return loss_of(resolved, first)
    inherited = {key: getattr(spec, key) for key in ("output", "points") if key not in spec.minus.model_fields_set}
    second = load(spec.minus.model_copy(update=inherited | for_loss), True)  # type: ignore[arg-type]
    minus = second.spec.model_copy(update={"output": "raw", "points": None} if for_loss else {})
    resolved = resolved.model_copy(update={"minus": minus})
    first, second = _scoring_one_class(first, second), _scoring_one_class(second, first)
    if not spec.label_column:
        return difference(resolved, first, second)
    if loss_kind(resolved, first) != loss_kind(resolved, second):
        raise JobRefused("one model is a classifier, and the other is not. Set model.loss.")
    return difference(resolved, loss_of(resolved, first), loss_of(resolved, second))


def _scoring_one_class(model: Model, other: Model) -> Model:
    """Keep only the second class of a function that returns two, if `other` is a binary classifier."""
    from shapjobs.models.formats.python import FunctionPredictor

    if isinstance(model.predictor, FunctionPredictor) and other.scored_class:
        return replace(model, predictor=replace(model.predictor, one_output=True))
    return model
