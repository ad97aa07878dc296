"""Describes Naive Bayes. Each class's joint log-likelihood is a sum with one term for each column."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import binarize

from shapjobs.models.formats.sklearn.family import Family, register_family
from shapjobs.models.structure.functions import both_classes, sigmoid, softmax
from shapjobs.models.structure.inputs import dense
from shapjobs.models.structure.scores import Score, terms


@register_family("sklearn", "GaussianNB", "CategoricalNB", "BernoulliNB", "MultinomialNB", "ComplementNB")
class NaiveBayes(Family):
    """Writes naive Bayes as an expression over terms.

    It has no `decision_function`, and so no `link`: its log-odds come from its probability.
    """

    def predict_proba(self) -> list[Score]:
        likelihoods = self._log_likelihoods()
        if len(likelihoods) == 2:
            return both_classes(sigmoid(likelihoods[1] - likelihoods[0]))
        return softmax(likelihoods)

    def _log_likelihoods(self) -> list[Score]:
        model = self.estimator
        if self.name == "GaussianNB":
            return self._column_terms(self._of_gaussians, np.log(model.class_prior_))
        if self.name == "CategoricalNB":
            return self._column_terms(self._of_categories, model.class_log_prior_)
        if self.name == "BernoulliNB":
            return self._of_flags()
        return terms(
            model.feature_log_prob_.T, 0 if self.name == "ComplementNB" else model.class_log_prior_, self.inputs
        )

    def _column_terms(self, likelihoods: Callable[[np.ndarray], np.ndarray], log_priors: np.ndarray) -> list[Score]:
        """Describe each class's log prior plus its sum of `likelihoods`, which returns (rows, columns, classes)."""
        columns, classes = self.estimator.n_features_in_, len(log_priors)

        def make(table: Any) -> np.ndarray:
            by_class = likelihoods(dense(table, np.float64))
            # Only the differences between classes matter, and those keep more digits than the terms themselves.
            return (by_class - by_class[:, :, :1]).reshape(len(by_class), columns * classes)

        # There is a column for each feature and class, which reads only that feature. The weights sum them by class.
        made = self.inputs.then(make, np.repeat(np.arange(columns), classes))
        return terms(np.tile(np.eye(classes), (columns, 1)), log_priors, made)

    def _of_gaussians(self, table: np.ndarray) -> np.ndarray:
        means, variances = self.estimator.theta_.T, self.estimator.var_.T
        return -(np.log(2 * np.pi * variances) + (table[:, :, None] - means) ** 2 / variances) / 2

    def _of_categories(self, table: np.ndarray) -> np.ndarray:
        pairs = zip(self.estimator.feature_log_prob_, table.astype(np.int64).T, strict=True)
        return np.stack([log_probabilities.T[codes] for log_probabilities, codes in pairs], axis=1)

    def _of_flags(self) -> list[Score]:
        """Describe BernoulliNB, whose log-likelihoods are linear in the binarised columns."""
        model, flags = self.estimator, self.inputs
        if model.binarize is not None:
            flags = flags.then(lambda table: binarize(table, threshold=model.binarize), np.arange(model.n_features_in_))
        absent = np.log1p(-np.exp(model.feature_log_prob_))
        return terms((model.feature_log_prob_ - absent).T, model.class_log_prior_ + absent.sum(axis=1), flags)
