"""Describes AdaBoost: a weighted vote."""

from shapjobs.models.formats.sklearn.family import Family, family_of, register_family
from shapjobs.models.structure.functions import Link, both_classes, sigmoid, softmax
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.scores import Score, mean


@register_family("sklearn", "AdaBoostClassifier")
@register_family("imblearn", "RUSBoostClassifier")
class WeightedVote(Family):
    @property
    def link(self) -> Link | None:  # type: ignore[override]
        return Link("sigmoid") if len(self.estimator.classes_) == 2 else None

    def decision_function(self) -> list[Score]:
        """Describe the weighted mean vote. A member gives 1 to its class, and -1/(classes - 1) to each other class."""
        members = self.estimator.estimators_
        classes = self.estimator.classes_.tolist()
        weights = self.estimator.estimator_weights_[: len(members)]
        ballots = []
        for member in members:
            votes = dict(zip(member.classes_.tolist(), family_of(member, self.inputs).votes(), strict=True))
            ballots.append([votes.get(label, Score()) for label in classes])
        scores = [(share * len(classes) - 1) * (1 / (len(classes) - 1)) for share in mean(ballots, weights)]
        return [scores[1] - scores[0]] if len(classes) == 2 else scores

    def predict_proba(self) -> list[Score]:
        scores = self.decision_function()
        if len(scores) == 1:
            return both_classes(sigmoid(scores[0]))
        return softmax([score * (1 / (len(scores) - 1)) for score in scores])


@register_family("sklearn", "AdaBoostRegressor")
class WeightedMedian(Family):
    def unknown(self) -> Unsupported:
        return Unsupported("AdaBoostRegressor takes a weighted median of its members, not their sum")
