"""Means of models that each saw some of the rows and columns."""

from shapjobs.models.formats.sklearn.family import Family, family_of, reads
from shapjobs.models.structure.scores import Score, mean


@reads("sklearn", "BaggingClassifier", "BaggingRegressor")
@reads("imblearn", "BalancedBaggingClassifier", "EasyEnsembleClassifier")
class Bagging(Family):
    def predict(self) -> list[Score]:
        return mean([member.predict() for member in self._members()])

    def decision_function(self) -> list[Score]:
        return mean([member.decision_function() for member in self._members()])

    def predict_proba(self) -> list[Score]:
        return mean(list(map(self._shares, self._members())))

    def _members(self) -> list[Family]:
        members = zip(self.estimator.estimators_, self.estimator.estimators_features_, strict=True)
        return [family_of(member, self.inputs.pick(columns)) for member, columns in members]

    def _shares(self, member: Family) -> list[Score]:
        """A member's classes are positions among the model's, and its rows may have lacked some."""
        scores = member.predict_proba() if hasattr(member.estimator, "predict_proba") else member.votes()
        own = dict(zip(member.estimator.classes_.tolist(), scores, strict=True))
        return [own.get(position, Score()) for position in range(len(self.estimator.classes_))]
