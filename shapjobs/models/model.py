"""Defines what the rest of the package knows about a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.encoding.encoder import Encoder
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples
from shapjobs.models.scale import Scale, log_odds
from shapjobs.models.structure.functions import Link, logit
from shapjobs.models.structure.head import ROUNDING, Head
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.margins import Margins
from shapjobs.models.structure.scores import Score

MAX_FEATURES = 20_000
MAX_VALUES = 1_000_000  # attributions of one row
FLOAT32_JITTER = 4 * float(np.finfo(np.float32).eps)
FLOAT64_JITTER = 1e-14


@dataclass(frozen=True)
class Structure:
    """Describes the job's output as a cheap head, such as a sigmoid, over margins that are sums of trees and terms.

    A row's offset is not part of it.
    """

    margins: Margins
    head: Head
    scores: Sequence[Score]  # from which both were made


class Split(NamedTuple):
    """Holds a scikit-learn pipeline that is cut in two at `players.after_step`."""

    transform: Callable[[Rows], Any]  # runs the first half on `rows.user_frame`, the user's own frame
    names: Callable[[], list[str]]  # names the columns that come out, or none if only a transform can tell
    adopt_rest: Callable[[ModelSettings, Examples], "Model"]


class Predictor(ABC):
    """Calls a model's own library. Each format and each wrapper has one, and using it never changes it."""

    gives_job_output: ClassVar[bool] = False  # True if `score` and `describe` already apply model.output and points

    @abstractmethod
    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        """Return the library's own output as (rows, outputs): raw, or on the scale of the label if `linked`.

        If `rows.user_frame`, the user's own frame, is set, predict from that and not from the encoded numbers.
        """

    @abstractmethod
    def describe(self, linked: bool) -> list[Score]:
        """Return what `score` computes as an expression over trees and single-column terms, or raise Unsupported."""

    def split_after(self, step: str) -> Split:
        raise JobRefused("players.after_step needs one scikit-learn pipeline, without model.minus or a loss.")

    def name_outputs(self, count: int) -> tuple[str, ...] | None:
        """Return names for `count` outputs, if the model's file does not say how many it has, or else None."""
        return None

    def probed(self, model: "Model", rows: Rows) -> "Model":
        """Predict some background rows to learn what the model's file does not say, and return the updated model."""
        return model

    def check_assumptions(self, model: "Model", typical_rows: Callable[[], pa.Table]) -> None:
        """Refuse a job that omits a setting on which the attributions depend, such as `model.missing`."""
        return None

    def may_round(self, model: "Model") -> bool:
        """Say whether `rounding` is other than 0, as it is for log-odds that come from a float32 probability."""
        return model.spec.output == "log_odds" and not model.log_odds_are_raw

    def rounding(self, model: "Model", rows: Rows, predictions: np.ndarray) -> np.ndarray:
        """Bound the error of log-odds that were computed from a float32 probability."""
        return ROUNDING * abs(model.scale.factor) * (1 + np.exp(model.scale.from_points(predictions)))

    def user_models(self, model: "Model", rows: Rows) -> list[tuple["Model", Rows]]:
        """Unwrap a difference or a loss into the user's own models, each with its view of these rows."""
        return [(model, rows)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """Represents a loaded model: some facts, an encoder, a predictor, and the structure where that is known.

    It never changes. A wrapper, or anything that learns more about it, makes another with `dataclasses.replace`.
    """

    spec: ModelSettings  # the job's settings, completed from the model's file
    library: str  # the module whose version must agree between driver and workers
    encoder: Encoder
    predictor: Predictor
    structure: Structure | None = None
    unsupported: str | None = None  # why it has no structure

    outputs: tuple[str, ...] = ("value",)
    classes: tuple[str, ...] = ("0", "1")  # if it is a classifier
    link: Link | None = None  # from the margin to the response, if that is known
    raw_scale: str = "raw"  # or "probability", for a model that has nothing else
    has_probability: bool = False
    has_response: bool = True
    task_is_known: bool = True  # False for a function or a PyTorch module, which may or may not classify
    has_cover: bool = True  # whether its trees say how much training data took each branch
    adds_offset: bool = False  # whether its predictor takes a row's offset into account
    holds_gil: bool = False  # True if predicting holds the GIL, so that threads do not help
    predicts_in_float32: bool = False

    @property
    def features(self) -> tuple[str, ...]:
        return self.encoder.features

    @property
    def reported_outputs(self) -> tuple[str, ...]:
        """Return the outputs that a result has. A loss is solved as several outputs, and reported as one."""
        return ("value",) if self.spec.output == "loss" else self.outputs

    @property
    def scored_class(self) -> str | None:
        """Return the class that the one output of a binary classifier is for."""
        classifies = self.task_is_known and (self.has_probability or not self.has_response)
        return self.classes[-1] if classifies and len(self.outputs) == 1 else None

    @property
    def gives_probability(self) -> bool:
        """Say whether the job's output is a probability, before any points."""
        if self.spec.output == "raw":
            return self.raw_scale == "probability"
        response_is_probability = self.spec.output == "response" and self.task_is_known and self.has_probability
        return self.spec.output == "probability" or response_is_probability

    @property
    def scale(self) -> Scale:
        return Scale(self.spec, self.link, self.raw_scale)

    @property
    def scale_in_words(self) -> str:
        """Say what the job's output is measured in. Two models may share a cut-off only if this is the same."""
        spec, link = self.spec, self.link.kind if self.link else "identity"
        scale: str = "probability" if self.gives_probability else spec.output
        if scale == "raw" and link != "identity":
            scale = "log_odds" if link == "sigmoid" else f"a raw score before its {link} link"
        elif scale in ("raw", "response") and link == "identity":
            scale = "a raw score"
        if spec.points:
            scale = f"points ({spec.points.offset:g} {spec.points.factor:+g} × {scale})"
        return f"a difference in {scale}" if spec.minus else scale

    @property
    def log_odds_are_raw(self) -> bool:
        return self.link is not None and self.link.kind == "sigmoid"

    @property
    def sums_trees(self) -> bool:
        return self.structure is not None and self.structure.margins.only_trees and self.structure.head.affine

    @property
    def jitter(self) -> float:
        """Return the relative noise of a prediction. Vector code rounds a batch's last rows differently."""
        return FLOAT32_JITTER if self.predicts_in_float32 and not self.sums_trees else FLOAT64_JITTER

    @property
    def reads(self) -> np.ndarray:
        """Return a mask of the features, which is False for each that provably never changes a prediction."""
        count = len(self.features)
        return self.structure.margins.reads(count) if self.structure else np.ones(count, np.bool_)

    def predict(self, rows: Rows) -> np.ndarray:
        """Return the output that the job explains, as float64 of shape (rows, outputs)."""
        if self.predictor.gives_job_output:  # A wrapper has applied the output, the points and the offset.
            return self.score(rows, linked=True)
        scale = self.scale
        offset = None if self.adds_offset else rows.offset
        if offset is not None and scale.offset_link == "sigmoid":  # The offset goes inside the sigmoid.
            return scale.from_log_odds(self._log_odds(rows), offset)
        if self.spec.output == "log_odds":
            scores = self._log_odds(rows)
        else:
            scores = self.score(rows, linked=self.spec.output != "raw")
        scores = scale.in_points(scores.astype(np.float64, copy=False))
        return scores if offset is None else scale.shifted(scores, offset)

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        scores = self.predictor.score(rows, linked)
        if scores.shape[1] != len(self.outputs):
            wanted = (len(rows), len(self.outputs)) if len(self.outputs) > 1 else (len(rows),)
            raise JobRefused(f"the model returned the shape {scores.shape} for {len(rows)} rows, not {wanted}.")
        return scores

    def _log_odds(self, rows: Rows) -> np.ndarray:
        """Return the log-odds, from the margin if there is one, since a probability near 1 has few digits left."""
        if self.link and self.log_odds_are_raw:
            return self.link.factor * self.score(rows, linked=False)
        return log_odds(self.score(rows, linked=True))

    def rounding(self, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        """Return how far these predictions may be off, where their scale magnifies the library's rounding."""
        if not self.predictor.may_round(self):
            return np.zeros((1, predictions.shape[1]))
        return self.predictor.rounding(self, rows, predictions)

    def probed(self, rows: Rows) -> "Model":
        model = self.predictor.probed(self, rows)
        model.check_outputs()
        return model

    def check_assumptions(self, typical_rows: Callable[[], pa.Table]) -> None:
        """Refuse a job that omits a setting on which the attributions depend. Stored recipes are not checked again."""
        self.predictor.check_assumptions(self, typical_rows)

    def check_outputs(self) -> None:
        """Refuse a model with too many features or outputs, and log-odds of several outputs."""
        if len(self.features) > MAX_FEATURES or len(self.features) * len(self.outputs) > MAX_VALUES:
            raise JobRefused(
                f"the model has {len(self.features):,} features and {len(self.outputs):,} outputs. The limits are "
                f"{MAX_FEATURES:,} features, and {MAX_VALUES:,} features times outputs."
            )
        if self.spec.output == "log_odds" and len(self.outputs) > 1:
            raise JobRefused(
                f"model.output is log_odds, which needs two classes, but this model has {len(self.outputs)} outputs. "
                "Use output: probability or raw."
            )

    def with_structure(self) -> "Model":
        """Return the model with its structure, or with the reason why it has none."""
        try:
            scores = self._describe_job_output()
            named = replace(self, outputs=self.predictor.name_outputs(len(scores)) or self.outputs)
            head = Head(scores)
            return replace(named, structure=Structure(Margins(head.margins), head, scores), unsupported=None)
        except Unsupported as reason:
            return self.without_structure(str(reason))

    def without_structure(self, reason: str) -> "Model":
        return replace(self, structure=None, unsupported=reason)

    def _describe_job_output(self) -> list[Score]:
        scores = self.predictor.describe(linked=self.spec.output != "raw")
        if self.predictor.gives_job_output:
            return scores
        return [self.scale.in_points(logit(score) if self.spec.output == "log_odds" else score) for score in scores]


def output_names(outputs: Sequence[object]) -> tuple[str, ...]:
    return tuple(map(str, outputs)) if len(outputs) > 1 else ("value",)


def class_names(classes: Sequence[object]) -> tuple[str, ...]:
    return tuple(map(str, classes)) if len(classes) > 1 else ("0", "1")


def plain_label(label: object) -> str:
    """Spell a label so that 1, 1.0, True and "1" are the same."""
    text = {"true": "1", "false": "0"}.get(str(label).lower(), str(label))
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdecimal() else text
