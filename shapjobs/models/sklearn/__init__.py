"""Any scikit-learn estimator or pipeline, from joblib, pickle or skops."""

import copy
import io
import warnings
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.models.base import Examples, Model, Rows, feature_names, output_names
from shapjobs.models.forest import Forest
from shapjobs.models.frames import FrameModel, running_model
from shapjobs.models.load import booster_library
from shapjobs.models.sklearn.ensembles import Ensemble, NoTreeGame, ensemble_of, raw_scores
from shapjobs.models.sklearn.owners import owners_after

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
        self._steps, self._final = _taken_apart(estimator)
        first = self._steps[0] if self._steps else self._final
        stored = list(getattr(estimator, "feature_names_in_", getattr(first, "feature_names_in_", [])))
        count = getattr(estimator, "n_features_in_", getattr(first, "n_features_in_", None))
        super().__init__(spec, feature_names(spec, stored, count), [])
        self._nameless, self._answered = not stored and count is not None, False
        self._classes = list(getattr(self._final, "classes_", [])) if is_classifier(self._final) else []
        self.has_probability = hasattr(self._final, "predict_proba")
        self.raw_is_probability = not (hasattr(self._final, "decision_function") or booster_library(self._final))
        if not self._steps and type(first).__module__.startswith("sklearn.") and not hasattr(first, "estimators"):
            # Finding such rows by trial would be slow. A model that wraps others may not know its limits.
            wraps = hasattr(first, "estimator") and not hasattr(first, "estimators_")
            self.takes_missing = wraps or hasattr(first, "regressor_") or get_tags(first).input_tags.allow_nan
        try:
            self._ensemble: Ensemble = ensemble_of(self._final)
            self._owners = owners_after(self._steps, list(range(len(self.features))), self._ensemble.inputs)
            self._name_outputs(len(self._ensemble.forest.bias))
        except NoTreeGame as obstacle:
            self.obstacle = str(obstacle)

    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any:
        final, inputs = self._final, self._transformed(frame)
        if linked:
            scores = final.predict_proba(inputs) if self.has_probability else final.predict(inputs)
        else:
            scores = raw_scores(final, inputs)
        if isinstance(scores, list):
            raise JobRefused("it has several sets of classes. Pick the outputs in a function, with format: python.")
        if len(self._classes) == 2 and np.shape(scores)[1:] == (2,):
            scores = scores[:, 1]
        if not self._answered and np.ndim(scores) == 2:
            self._name_outputs(np.shape(scores)[1])
        self._answered = True
        return scores

    def _name_outputs(self, count: int) -> None:
        self.outputs = output_names(self._classes if len(self._classes) == count else range(count))

    def read_forest(self) -> Forest:
        return super().read_forest() if self.obstacle else self._ensemble.forest.owned_by(np.array(self._owners))

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        with running_model():
            return self._ensemble.tree_inputs(self._transformed(self.frame(rows)))

    def _transformed(self, frame: pd.DataFrame) -> Any:
        inputs = frame.to_numpy() if self._nameless else frame
        for step in self._steps:
            inputs = step.transform(inputs)
        return inputs


def _taken_apart(estimator: Any) -> tuple[list[Any], Any]:
    """The transformers in order, and the estimator after them. The cluster supplies the parallelism."""
    if type(estimator).__module__.startswith("sklearn.model_selection") and hasattr(estimator, "best_estimator_"):
        return _taken_apart(estimator.best_estimator_)
    if type(estimator) is Pipeline:
        steps, final = _taken_apart(estimator.steps[-1][1])
        return [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")] + steps, final
    if type(estimator).__module__.startswith("sklearn.") and getattr(estimator, "n_jobs", None):
        estimator = copy.copy(estimator)
        estimator.n_jobs, estimator.verbose = 1, 0
    return [], estimator
