"""The model that a job explains, from the user's own: as it is, less another, or as a loss."""

from collections.abc import Callable

from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.models.base import Model

_OF_THE_WHOLE = ("output", "points", "label_column", "loss")


def composed(spec: ModelSpec, load: Callable[[ModelSpec, bool], Model]) -> Model:
    """`load` takes one model's own section, and whether that is `minus`."""
    if spec.classes:
        raise JobRefused("model.classes pairs the classes of a second model. Move it into model.minus.")
    if not (spec.minus or spec.label_column):
        return load(spec, False)
    from shapjobs.models.difference import Difference  # these import pandas
    from shapjobs.models.loss import Centre, Loss
    from shapjobs.models.python import FunctionModel

    asked = {"output": "response", "points": None} if spec.label_column else {}
    sides = [load(spec.model_copy(update=asked | {"minus": None, "label_column": None, "loss": None}), False)]
    resolved = sides[0].spec.model_copy(update={key: getattr(spec, key) for key in _OF_THE_WHOLE})
    if spec.minus:
        inherited = {key: getattr(spec, key) for key in ("output", "points") if key not in spec.minus.model_fields_set}
        sides.append(load(spec.minus.model_copy(update=inherited | asked), True))
        own = sides[1].spec.model_copy(update={"output": "raw", "points": None} if asked else {})
        resolved = resolved.model_copy(update={"minus": own})
        for side, other in (sides, sides[::-1]):
            if isinstance(side, FunctionModel) and other.scored_class:
                side.one_output = True
    if spec.label_column:
        centre = Centre()
        losses = [Loss(resolved, side, centre) for side in sides]
        if losses[0].kind != losses[-1].kind:
            raise JobRefused("one model is a classifier, and the other is not. Set model.loss.")
        sides = list(map(_with_reading, losses))
    return _with_reading(Difference(resolved, *sides)) if spec.minus else sides[0]


def _with_reading(model: Model) -> Model:
    model.read()
    return model
