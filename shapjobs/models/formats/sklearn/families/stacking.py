"""Describes stacking, in which a final estimator takes the scores of the others as its input."""

from typing import Any

import numpy as np

from shapjobs.models.formats.sklearn.families.linear import Linear
from shapjobs.models.formats.sklearn.families.nets import Perceptron
from shapjobs.models.formats.sklearn.family import Family, family_after, family_of, register_family
from shapjobs.models.formats.sklearn.steps.reads import is_linear
from shapjobs.models.formats.sklearn.wrappers import unwrap_pipeline
from shapjobs.models.structure.functions import call, votes_in
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score, terms, total


@register_family("sklearn", "StackingClassifier", "StackingRegressor")
class Stacking(Family):
    def predict(self) -> list[Score]:
        return self._final("predict")

    def decision_function(self) -> list[Score]:
        return self._final("decision_function")

    def predict_proba(self) -> list[Score]:
        return self._final("predict_proba")

    def _final(self, method: str) -> list[Score]:
        """Describe the final estimator's `method`: a weighted sum if it is linear, or else a call on the scores."""
        model = self.estimator
        members = zip(model.estimators_, model.stack_method_, strict=True)
        columns = [
            (its_method, score)
            for member, its_method in members
            for score in _columns(family_of(member, self.inputs), its_method)
        ]
        scores = [score for _, score in columns]
        steps, last = unwrap_pipeline(model.final_estimator_)
        final = family_after([], last, self.inputs)
        # Inputs that are passed through may have missing values, and then an imputer is not linear.
        if isinstance(final, Linear) and all(is_linear(step, missing=model.passthrough) for step in steps):
            return getattr(_LinearOfScores(final, steps, scores, model.passthrough), method)()
        if model.passthrough:
            raise Unsupported(f"the final {final.name} of its {self.name} reads the features too")
        votes = any(its_method == "predict_proba" and votes_in(score) for its_method, score in columns)
        if votes and type(final) not in (Family, Perceptron):  # rounding would decide a share's side of a threshold
            raise Unsupported(f"the final {final.name} of its {self.name} splits on a forest's shares of votes")
        predict = getattr(model.final_estimator_, method)
        return call(predict, scores, np.size(predict(np.full((1, len(scores)), 0.5))))


def _columns(member: Family, method: str) -> list[Score]:
    """Describe the columns that a member gives the final estimator. Of two probabilities, the first is dropped."""
    scores = getattr(member, method)()
    return scores[1:] if method == "predict_proba" and len(scores) == 2 else scores


class _LinearOfScores(Linear):
    """Describes a stack's final linear model. Its first columns are scores, and any others are the stack's inputs."""

    def __init__(self, final: Linear, steps: list[Any], scores: list[Score], passthrough: bool) -> None:
        super().__init__(final.estimator, final.inputs)
        self._steps = steps
        self._scores = scores
        self._passthrough = passthrough

    def weighted(self, weights: np.ndarray, bias: np.ndarray) -> list[Score]:
        count = len(self._scores)
        if self._steps:  # fold the linear steps into the weights, by transforming zeros and each unit vector
            width = count + len(self.inputs.owners) if self._passthrough else count
            table = np.r_[np.zeros((1, width)), np.eye(width)]
            for step in self._steps:
                table = np.asarray(step.transform(table))
            weights, bias = (table[1:] - table[0]) @ weights, bias + table[0] @ weights
        sums = [total(score * w for score, w in zip(self._scores, column, strict=True)) for column in weights[:count].T]
        if self._passthrough:
            return [part + rest for part, rest in zip(sums, terms(weights[count:], bias, self.inputs), strict=True)]
        return [part + constant for part, constant in zip(sums, np.broadcast_to(bias, len(sums)), strict=True)]
