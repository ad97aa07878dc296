"""Describes estimators that pass on their members' scores: averaged, side by side, or transformed."""

import numpy as np

from shapjobs.models.formats.sklearn.family import Family, family_of, register_family
from shapjobs.models.formats.sklearn.steps.reads import is_linear
from shapjobs.models.structure.functions import call, exp, normalised
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score, mean


@register_family("sklearn", "VotingClassifier", "VotingRegressor")
class Voting(Family):
    """Describes a weighted mean of whole models."""

    def predict(self) -> list[Score]:
        if hasattr(self.estimator, "classes_"):
            raise Unsupported("its VotingClassifier votes hard, and predicts only labels")
        return self._mean("predict")

    def predict_proba(self) -> list[Score]:
        return self._mean("predict_proba")

    def _mean(self, method: str) -> list[Score]:
        members = [getattr(family_of(member, self.inputs), method)() for member in self.estimator.estimators_]
        return mean(members, self.estimator._weights_not_none)


@register_family("sklearn", "BaggingClassifier", "BaggingRegressor")
@register_family("imblearn", "BalancedBaggingClassifier", "EasyEnsembleClassifier")
class Bagging(Family):
    """Describes the mean of models that each saw some of the rows and columns."""

    def predict(self) -> list[Score]:
        return mean([member.predict() for member in self._members()])

    def decision_function(self) -> list[Score]:
        return mean([member.decision_function() for member in self._members()])

    def predict_proba(self) -> list[Score]:
        return mean(list(map(self._class_probabilities, self._members())))

    def _members(self) -> list[Family]:
        members = zip(self.estimator.estimators_, self.estimator.estimators_features_, strict=True)
        return [family_of(member, self.inputs.pick(columns)) for member, columns in members]

    def _class_probabilities(self, member: Family) -> list[Score]:
        """Describe a member's probability, or else its vote, for each of the ensemble's classes.

        A member's `classes_` are indices into the ensemble's, and lack any class that its sample missed.
        """
        scores = member.predict_proba() if hasattr(member.estimator, "predict_proba") else member.votes()
        by_class = dict(zip(member.estimator.classes_.tolist(), scores, strict=True))
        return [by_class.get(position, Score()) for position in range(len(self.estimator.classes_))]


@register_family("sklearn", "OneVsRestClassifier", "MultiOutputRegressor")
class OneEach(Family):
    """Describes a binary model for each class, or a regressor for each target."""

    def predict(self) -> list[Score]:
        return self._each("predict")

    def decision_function(self) -> list[Score]:
        return self._each("decision_function")

    def predict_proba(self) -> list[Score]:
        if len(self.estimator.estimators_) == 1:
            return family_of(self.estimator.estimators_[0], self.inputs).predict_proba()
        scores = self._each("predict_proba")
        return scores if self.estimator.multilabel_ else normalised(scores, otherwise=0)

    def _each(self, method: str) -> list[Score]:
        return [getattr(family_of(member, self.inputs), method)()[-1] for member in self.estimator.estimators_]


@register_family("sklearn", "TransformedTargetRegressor")
class TransformedTarget(Family):
    """Describes a regressor of a transformed target, followed by the inverse transform."""

    def predict(self) -> list[Score]:
        scores = family_of(self.estimator.regressor_, self.inputs).predict()
        transformer = self.estimator.transformer_
        inverse = getattr(transformer, "inverse_func", None)
        if inverse is np.exp or inverse is np.expm1:
            return [exp(score) - (1 if inverse is np.expm1 else 0) for score in scores]
        if is_linear(transformer):
            at_zero, at_one = transformer.inverse_transform(np.repeat([[0.0], [1.0]], len(scores), axis=1))
            return [score * (one - zero) + zero for score, zero, one in zip(scores, at_zero, at_one, strict=True)]
        return call(transformer.inverse_transform, scores, len(scores))
