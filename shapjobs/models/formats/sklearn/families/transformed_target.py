"""A regressor of a transformed target, followed by the inverse transform."""

import numpy as np

from shapjobs.models.formats.sklearn.family import Family, family_of, reads
from shapjobs.models.formats.sklearn.steps.reads import is_linear
from shapjobs.models.structure.functions import call, exp
from shapjobs.models.structure.scores import Score


@reads("sklearn", "TransformedTargetRegressor")
class TransformedTarget(Family):
    def predict(self) -> list[Score]:
        scores = family_of(self.estimator.regressor_, self.inputs).predict()
        transformer = self.estimator.transformer_
        inverse = getattr(transformer, "inverse_func", None)
        if inverse is np.exp or inverse is np.expm1:
            return [exp(score) - (inverse is np.expm1) for score in scores]
        if is_linear(transformer):
            at_zero, at_one = transformer.inverse_transform(np.repeat([[0.0], [1.0]], len(scores), axis=1))
            return [score * (one - zero) + zero for score, zero, one in zip(scores, at_zero, at_one, strict=True)]
        return call(transformer.inverse_transform, scores, len(scores))
