"""Any scikit-learn estimator or pipeline, from joblib, pickle or skops."""

import io
import warnings
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.utils import get_tags

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused, gist
from shapjobs.models.base import Examples, Model, feature_names, output_names
from shapjobs.models.frames import FrameModel
from shapjobs.models.reading.inputs import Inputs, NotUnderstood
from shapjobs.models.reading.scores import Score
from shapjobs.models.sklearn import families  # noqa: F401  Importing them registers them.
from shapjobs.models.sklearn.family import UNEXPECTED, family_after
from shapjobs.models.sklearn.wrappers import class_name, sequentially, taken_apart

warnings.filterwarnings("ignore", "X does not have valid feature names, but LGBM")  # it invents names in fit


def unpickle(content: bytes) -> Any:
    if not content.startswith(b"PK"):
        return joblib.load(io.BytesIO(content))
    import skops.io

    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def adopt(estimator: Any, spec: ModelSpec, examples: Examples) -> Model:
    return SklearnModel(estimator, spec)


class SklearnModel(FrameModel):
    library = "sklearn"

    def __init__(self, estimator: Any, spec: ModelSpec) -> None:
        if spec.iterations or spec.missing is not None:
            raise JobRefused("model.iterations and model.missing are not for scikit-learn estimators. Remove them.")
        self._steps, self._final = taken_apart(estimator)
        first = self._steps[0] if self._steps else self._final
        stored = list(map(str, getattr(estimator, "feature_names_in_", getattr(first, "feature_names_in_", []))))
        count = getattr(estimator, "n_features_in_", getattr(first, "n_features_in_", None))
        super().__init__(spec, feature_names(spec, stored, count), [])
        self._nameless, self._answered = not stored and count is not None, False
        self._classes = list(getattr(self._final, "classes_", [])) if is_classifier(self._final) else []
        self.has_probability = hasattr(self._final, "predict_proba")
        self.has_response = self.has_probability or not (self._classes or is_outlier_detector(self._final))
        if not self._steps and class_name(first).startswith("sklearn.") and not _wraps_others(first):
            self.takes_missing = get_tags(first).input_tags.allow_nan  # finding such rows by trial would be slow
        source = Inputs.of_features(lambda rows: self._as_fitted(self.frame(rows)), len(self.features))
        self._family = family_after(self._steps, self._final, source)
        if spec.offset_column and spec.output != "raw":  # to a pipeline's raw output it is simply added
            self._family.expect_offsets()
        self.link, self.raw_scale = self._family.link, self._family.raw_scale
        if len(self._classes) > 2 and spec.output != "raw":
            self._name_outputs(len(self._classes))

    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any:
        with sequentially():
            inputs = self._as_fitted(frame)
            for step in self._steps:
                inputs = step.transform(inputs)
            scores = self._family.ask(self._method(linked), inputs)
        if isinstance(scores, list):
            raise JobRefused("it has several sets of classes. Pick the outputs in a function, with format: python.")
        if len(self._classes) == 2 and np.shape(scores)[1:] == (2,):
            scores = scores[:, 1]
        if not self._answered and np.ndim(scores) == 2:
            self._name_outputs(np.shape(scores)[1])
        self._answered = True
        return scores

    def describe(self, linked: bool) -> list[Score]:
        try:
            scores = getattr(self._family, self._method(linked))()
        except UNEXPECTED as error:
            raise NotUnderstood(
                f"its {self._family.name} is not laid out as shapjobs expects ({gist(error)})"
            ) from None
        scores = scores[1:] if len(self._classes) == len(scores) == 2 else scores
        self._name_outputs(len(scores))
        return scores

    def _method(self, linked: bool) -> str:
        if not linked:
            return "raw"
        return "predict_proba" if self.has_probability else "predict"

    def _name_outputs(self, count: int) -> None:
        self.outputs = output_names(self._classes if len(self._classes) == count else range(count))

    def _as_fitted(self, frame: pd.DataFrame) -> Any:
        return frame.to_numpy() if self._nameless else frame


def _wraps_others(estimator: Any) -> bool:
    """Such a model does not know what the pipelines inside it take."""
    return any(hasattr(setting, "fit") for setting in estimator.get_params().values())
