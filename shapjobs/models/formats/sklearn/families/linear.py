"""Describes linear models and generalised linear models.

After binning or splines they are scorecards and additive models.
"""

from typing import Any

import numpy as np

from shapjobs.models.formats.sklearn.family import Linked, register_family
from shapjobs.models.structure.functions import Link, both_classes, normalised, polyline, sigmoid
from shapjobs.models.structure.inputs import Inputs, Unsupported, dense
from shapjobs.models.structure.scores import Score, terms

_REGRESSORS = """
    LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV LassoLars LassoLarsCV LassoLarsIC
    MultiTaskLasso MultiTaskLassoCV MultiTaskElasticNet MultiTaskElasticNetCV OrthogonalMatchingPursuit
    OrthogonalMatchingPursuitCV BayesianRidge ARDRegression HuberRegressor QuantileRegressor TheilSenRegressor
    SGDRegressor PassiveAggressiveRegressor LinearSVR PoissonRegressor GammaRegressor TweedieRegressor
"""
_CLASSIFIERS = "SGDClassifier RidgeClassifier RidgeClassifierCV LinearSVC Perceptron PassiveAggressiveClassifier"
_LOGISTIC = ("LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis")


@register_family("sklearn", *_REGRESSORS.split(), *_CLASSIFIERS.split(), *_LOGISTIC)
class Linear(Linked):
    def __init__(self, estimator: Any, inputs: Inputs) -> None:
        super().__init__(estimator, inputs)
        classes = len(getattr(estimator, "classes_", ()))
        loss = getattr(estimator, "loss", None)
        if self.name in _LOGISTIC or (classes == 2 and loss == "log_loss"):
            self.link = Link("sigmoid" if classes == 2 else "softmax")
        elif not classes:
            logarithmic = hasattr(estimator, "_base_loss") and type(estimator._base_loss.link).__name__ == "LogLink"
            self.link = Link("exp" if logarithmic else "identity")

    def margins(self) -> list[Score]:
        weights = np.atleast_2d(dense(self.estimator.coef_, np.float64))
        return self.weighted(weights.T, np.ravel(self.estimator.intercept_))

    def weighted(self, weights: np.ndarray, bias: np.ndarray) -> list[Score]:
        """Describe `inputs @ weights + bias`. A stack's final model overrides this, since its inputs are scores."""
        return terms(weights, bias, self.inputs)

    def predict_proba(self) -> list[Score]:
        if self.link:
            return super().predict_proba()
        if self.estimator.loss == "log_loss":
            scores = list(map(sigmoid, self.margins()))
        elif self.estimator.loss == "modified_huber":
            scores = [polyline(margin, np.array([-1, 1]), np.array([0, 1])) for margin in self.margins()]
        else:
            raise Unsupported(f"the probability of {self.name} with the loss {self.estimator.loss} is not read")
        return both_classes(scores[0]) if len(scores) == 1 else normalised(scores, otherwise=1 / len(scores))
