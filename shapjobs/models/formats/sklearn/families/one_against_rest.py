"""A binary model for each class, or a regressor for each target."""

from shapjobs.models.formats.sklearn.family import Family, family_of, reads
from shapjobs.models.structure.functions import normalised
from shapjobs.models.structure.scores import Score


@reads("sklearn", "OneVsRestClassifier", "MultiOutputRegressor")
class OneEach(Family):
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
