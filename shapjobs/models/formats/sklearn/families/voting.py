"""Weighted means of whole models."""

from shapjobs.models.formats.sklearn.family import Family, family_of, reads
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score, mean


@reads("sklearn", "VotingClassifier", "VotingRegressor")
class Voting(Family):
    def predict(self) -> list[Score]:
        if hasattr(self.estimator, "classes_"):
            raise Unsupported("its VotingClassifier votes hard, and predicts only labels")
        return self._mean("predict")

    def predict_proba(self) -> list[Score]:
        return self._mean("predict_proba")

    def _mean(self, method: str) -> list[Score]:
        members = [getattr(family_of(member, self.inputs), method)() for member in self.estimator.estimators_]
        return mean(members, self.estimator._weights_not_none)
