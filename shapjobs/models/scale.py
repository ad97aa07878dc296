"""Defines the unit in which a job explains its model, and how a row's offset enters it."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, ModelRaised
from shapjobs.models.structure.elementwise import exp, sigmoid
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.scores import Score

Amount = TypeVar("Amount", np.ndarray, Score)


@dataclass(frozen=True)
class Scale:
    """Converts a model's output to the job's unit, and adds a row's offset to it."""

    spec: ModelSettings
    link: Link | None
    raw_name: str  # `Model.raw_scale`

    @property
    def name(self) -> str:
        if self.spec.points:
            return "points"
        return self.raw_name if self.spec.output == "raw" else self.spec.output

    @property
    def factor(self) -> float:
        return self.spec.points.factor if self.spec.points else 1.0

    @property
    def offset_link(self) -> str:
        """Return the kind of link that the offset goes inside."""
        inside = self.spec.offset_column and self.spec.output == "response"
        return self.link.kind if inside and self.link else "identity"

    @property
    def offset_factor(self) -> float:
        """Return what a unit of offset adds to the output or, inside a link, to the link's argument."""
        link_factor = self.link.factor if self.link and self.spec.output != "raw" else 1.0
        return link_factor * self.factor if self.offset_link == "identity" else link_factor

    def check_offset(self) -> None:
        if self.spec.offset_column and self.spec.output == "raw" and self.raw_name == "probability":
            raise JobRefused(
                "model.offset_column is added to a margin, but this model's raw output is a probability. Remove it."
            )
        if not self.spec.offset_column or self.spec.output == "raw":
            return
        supported_links = ("sigmoid",) if self.spec.output == "log_odds" else ("identity", "exp", "sigmoid")
        if self.link is None or self.link.kind not in supported_links:
            obstacle = (
                f"its link is {self.link.kind}" if self.link else "it has no one margin and link that shapjobs knows"
            )
            raise JobRefused(
                f"model.offset_column goes inside the model's link for output: {self.spec.output}, but {obstacle}. "
                "Remove it, or use output: raw."
            )

    def in_points(self, output: Amount) -> Amount:
        points = self.spec.points
        return output * points.factor + points.offset if points else output

    def from_points(self, scores: np.ndarray) -> np.ndarray:
        points = self.spec.points
        return (scores - points.offset) / points.factor if points else scores

    def shifted(self, scores: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Apply offsets to scores that were computed at an offset of 0, inside the link if there is one.

        The last axis of `scores` is the outputs. `offset` has no such axis.
        """
        if self.offset_link == "identity":
            return scores + self.offset_factor * offset[..., None]
        output = self.from_points(scores)
        if self.offset_link == "exp":
            return self.in_points(output * exp(self.offset_factor * offset[..., None]))
        return self.from_log_odds(_logit(np.clip(output, 0, 1)), offset)

    def from_log_odds(self, odds: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Add the offsets to log-odds, and return the probabilities, in points if the job has any."""
        return self.in_points(sigmoid(odds + self.offset_factor * offset[..., None]))


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    certain = probabilities[(probabilities <= 0) | (probabilities >= 1)]
    if len(certain):
        raise ModelRaised(
            f"the model gives the probability {certain[0]:g}, which has no log-odds (use output: probability)"
        )
    return _logit(probabilities)


def _logit(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities) - np.log1p(-probabilities)
