"""Describes calibrated classifiers: a classifier for each fold, followed by that fold's map to probabilities."""

from typing import Any

import numpy as np

from shapjobs.models.formats.sklearn.family import Family, family_of, register_family
from shapjobs.models.structure.functions import (
    apply,
    both_classes,
    normalised,
    polyline,
    sigmoid,
    snap_votes,
    softmax,
)
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score, mean


@register_family("sklearn", "CalibratedClassifierCV")
class Calibrated(Family):
    def predict_proba(self) -> list[Score]:
        return mean(list(map(self._fold, self.estimator.calibrated_classifiers_)))

    def _fold(self, fold: Any) -> list[Score]:
        member = family_of(fold.estimator, self.inputs)
        has_margins = hasattr(fold.estimator, "decision_function")
        scores = member.decision_function() if has_margins else member.predict_proba()
        if fold.method == "temperature":
            return _temperature_softmax(scores, has_margins, float(fold.calibrators[0].beta_))
        if fold.method not in ("sigmoid", "isotonic"):
            raise Unsupported(f"the calibration {fold.method} is not read")
        if len(fold.classes) == 2:
            return both_classes(_calibrate(scores[-1], fold.calibrators[0]))
        by_class = dict(zip(fold.estimator.classes_.tolist(), map(_calibrate, scores, fold.calibrators), strict=False))
        probabilities = [by_class.get(label, Score()) for label in np.asarray(fold.classes).tolist()]
        return normalised(probabilities, otherwise=1 / len(probabilities))


def _calibrate(score: Score, calibrator: Any) -> Score:
    """Apply an isotonic or a sigmoid calibrator to a score."""
    if hasattr(calibrator, "X_thresholds_"):
        return polyline(score, calibrator.X_thresholds_, calibrator.y_thresholds_)
    return sigmoid(-(score * float(calibrator.a_) + float(calibrator.b_)))


def _temperature_softmax(scores: list[Score], has_margins: bool, inverse_temperature: float) -> list[Score]:
    if not has_margins:
        scores = [
            apply(lambda probability: np.log(np.maximum(probability, 0) + 1e-12), snap_votes(score)) for score in scores
        ]
    elif len(scores) == 1:
        scores = [-scores[0], scores[0]]
    return softmax([score * inverse_temperature for score in scores])
