"""Describes scikit-learn's multi-layer perceptrons."""

from typing import Any

from shapjobs.models.formats.sklearn.family import Family, register_family
from shapjobs.models.structure.functions import Link, both_classes
from shapjobs.models.structure.network import Network
from shapjobs.models.structure.scores import Score, net

_ACTIVATIONS: dict[str, Any] = {"identity": "identity", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}
_LINKS = {"identity": Link(), "logistic": Link("sigmoid"), "softmax": Link("softmax"), "exp": Link("exp")}


@register_family("sklearn", "MLPClassifier", "MLPRegressor")
class Perceptron(Family):
    """Describes a multi-layer perceptron.

    It has no method for its margins and so no `link`, and its log-odds come from its probability.
    """

    def _margins(self) -> list[Score]:
        model = self.estimator
        network = Network.over(self.inputs).linear(model.coefs_[0], model.intercepts_[0])
        for weights, bias in zip(model.coefs_[1:], model.intercepts_[1:], strict=True):
            network = network.activated(_ACTIVATIONS[model.activation]).linear(weights, bias)
        return net(network)

    def predict(self) -> list[Score]:
        if hasattr(self.estimator, "classes_"):
            raise self.unknown()
        return _LINKS[self.estimator.out_activation_].of(self._margins())

    def predict_proba(self) -> list[Score]:
        scores = _LINKS[self.estimator.out_activation_].of(self._margins())
        return both_classes(scores[0]) if len(scores) == 1 else scores
