"""Decides which outputs matter for each row: its likeliest classes, and the output that its reasons are for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from shapjobs.config.model import ModelSettings
from shapjobs.config.reasons import ReasonsSpec
from shapjobs.config.settings import ExplainerSettings
from shapjobs.errors import JobRefused, listed

if TYPE_CHECKING:
    from shapjobs.models.model import Model


def likeliest(prediction: np.ndarray, model: ModelSettings, count: int) -> np.ndarray:
    """Return the indices of each row's `count` likeliest classes, in order. A tie goes to the earlier class."""
    falls_with_chance = model.points is not None and model.points.factor < 0
    return np.argsort(prediction if falls_with_chance else -prediction, axis=1, kind="stable")[:, :count]


def reasons_outputs(
    reasons: ReasonsSpec, outputs: Sequence[str], prediction: np.ndarray, model: ModelSettings
) -> np.ndarray:
    """Return for each row the index of the output that its reasons are for."""
    if reasons.predicted_class:
        return likeliest(prediction, model, 1)[:, 0]
    return np.full(len(prediction), outputs.index(str(reasons.output)) if len(outputs) > 1 else 0)


def at_outputs(amounts: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Take the output `places[i]` of each row i, from an array whose first axes are rows and outputs."""
    return amounts[:, 0] if amounts.shape[1] == 1 else amounts[np.arange(len(amounts)), places]


def wanted_outputs(settings: ExplainerSettings, model: "Model", prediction: np.ndarray) -> np.ndarray | None:
    """Mark the (rows, outputs) whose values are written or give reasons, or return None if all are."""
    if not settings.top_classes:
        return None
    wanted = np.zeros(prediction.shape, np.bool_)
    np.put_along_axis(wanted, likeliest(prediction, model.spec, settings.top_classes), True, axis=1)
    if settings.reasons:
        wanted[
            np.arange(len(wanted)), reasons_outputs(settings.reasons, model.reported_outputs, prediction, model.spec)
        ] = True
    return wanted


def check_classes(settings: ExplainerSettings, model: "Model") -> None:
    """Refuse the keys that rank a row's classes, unless the model's outputs are classes that can be ranked."""
    if not (settings.top_classes or (settings.reasons and settings.reasons.predicted_class)):
        return
    key = "output.top_classes" if settings.top_classes else "reasons.predicted_class"
    if model.spec.minus or model.spec.label_column:
        raise JobRefused(f"{key} cannot be combined with model.minus or a loss, which have no likeliest class.")
    classifies = (model.has_probability or not model.has_response) and len(model.classes) == len(model.outputs)
    if len(model.outputs) < 3 or (model.task_is_known and not classifies):
        raise JobRefused(f"{key} needs a classifier with a score for each of more than two classes. Remove it.")


def output_to_show(outputs: Sequence[str], asked: str | None, reasons_output: str | None) -> str:
    """Return the output that `--output` asks for, or else the one that reasons are for, or else the last."""
    if asked and asked not in outputs:
        raise JobRefused(f"there is no output {asked!r}. --output must be one of {listed(outputs, 30)}.")
    return asked or (reasons_output if reasons_output and reasons_output in outputs else outputs[-1])
