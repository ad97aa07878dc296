"""Any scikit-learn estimator or pipeline, from joblib, pickle or skops."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sklearn
from sklearn.base import is_classifier, is_outlier_detector

from shapjobs.common.columns import PANDAS_TYPE, is_number
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused, gist
from shapjobs.models.base import Examples, Model, Saved, feature_names, output_names
from shapjobs.models.coding import Coding
from shapjobs.models.forms import Form
from shapjobs.models.frames import FrameModel
from shapjobs.models.load import wrap
from shapjobs.models.reading.inputs import Inputs, NotUnderstood
from shapjobs.models.reading.scores import Score
from shapjobs.models.sklearn import families  # noqa: F401  Importing them registers them.
from shapjobs.models.sklearn.columns import dropped_columns, fitted_names, needed_features, stored_names
from shapjobs.models.sklearn.family import UNEXPECTED, family_after
from shapjobs.models.sklearn.pickles import unpickle
from shapjobs.models.sklearn.seen import forms_in_training
from shapjobs.models.sklearn.wrappers import children, class_name, sequentially, taken_apart

warnings.filterwarnings("ignore", "X does not have valid feature names, but LGBM")  # it invents names in fit


def load(file: Saved, spec: ModelSpec, examples: Examples) -> Model:
    estimator, imports = unpickle(file, spec)
    model = wrap(estimator, spec, examples)
    model.imports = imports if spec.files or imports.helpers.sources else None
    return model


def adopt(estimator: Any, spec: ModelSpec, examples: Examples) -> Model:
    return SklearnModel(estimator, spec, examples)


class SklearnModel(FrameModel):
    library = "sklearn"

    def __init__(self, estimator: Any, spec: ModelSpec, examples: Examples) -> None:
        if spec.iterations or spec.missing is not None:
            raise JobRefused("model.iterations and model.missing are not for scikit-learn estimators. Remove them.")
        self._outermost, (self._steps, self._final) = estimator, taken_apart(estimator)
        first = self._steps[0] if self._steps else self._final
        count = getattr(estimator, "n_features_in_", getattr(first, "n_features_in_", None))
        self._fitted_on = fitted_names(estimator, spec.features or examples.names)
        features = needed_features(estimator, self._fitted_on, spec, examples)
        super().__init__(spec, features or feature_names(spec, self._fitted_on, count), [])
        if self._fitted_on and list(self.features) != stored_names(estimator):  # a worker has no data to go by
            self.spec = spec.model_copy(update={"features": list(self.features)})
        self._nameless, self._answered = not self._fitted_on and count is not None, False
        self._classes = list(getattr(self._final, "classes_", [])) if is_classifier(self._final) else []
        self.classes = list(map(str, self._classes)) or self.classes
        self.has_probability = hasattr(self._final, "predict_proba")
        self.has_response = self.has_probability or not (self._classes or is_outlier_detector(self._final))
        if not self._steps and class_name(first).startswith("sklearn.") and not any(True for _ in children(first)):
            self.takes_missing = _takes_missing(first)  # finding such rows by trial would be slow
        source = Inputs.of_features(lambda rows: self._as_fitted(self.frame(rows)), len(self.features))
        self._family = family_after(self._steps, self._final, self._with_dropped(source) if features else source)
        if spec.offset_column and spec.output != "raw":  # to a pipeline's raw output it is simply added
            self._family.expect_offsets()
        self.link, self.raw_scale = self._family.link, self._family.raw_scale
        if len(self._classes) > 2 and spec.output != "raw":
            self._name_outputs(len(self._classes))

    def _with_dropped(self, source: Inputs) -> Inputs:
        """Its steps know their columns by their places in training, where the dropped ones were among them."""
        if set(self._fitted_on) - set(self.features) - dropped_columns(self._outermost, self._fitted_on):
            return source.untraced("model.features leaves out columns that its steps are not known to drop")
        place = {name: number for number, name in enumerate(self.features)}
        return source.then(lambda frame: frame, [place.get(name, 0) for name in self._fitted_on], linear=True)

    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any:
        with sequentially():
            return self._tidied(self._family.ask(self._method(linked), self._transformed(frame)), linked)

    def score_given(self, frame: pd.DataFrame, linked: bool) -> Any:
        with sequentially():
            scores = self._family.ask_outermost(
                self._method(linked), self._outermost, self._as_fitted(frame), lambda: self._transformed(frame)
            )
        return self._tidied(scores, linked)

    def _transformed(self, frame: pd.DataFrame) -> Any:
        inputs = self._as_fitted(frame)
        for step in self._steps:
            inputs = step.transform(inputs)
        return inputs

    def _stored_coding(self, column: pa.ChunkedArray, field: pa.Field) -> Coding:
        stored = Form.stored(field)
        form = self._forms_in_training.get(field.name, stored)
        if form.dtype is None and is_number(field.type) and stored.dtype is not None:  # its NA became the NaN
            form = stored
        noted = (field.metadata or {}).get(PANDAS_TYPE)
        # Parquet keeps a category's levels only where they are text.
        if noted == b"category" and form.dtype is None and not pa.types.is_dictionary(field.type):
            return replace(Coding.of_categories(pc.unique(column).drop_null().sort()), levels_guessed=True)
        if noted == b"object" and pa.types.is_integer(field.type) and field.name not in self._forms_in_training:
            form = Form(object, None)
        return Coding.of(column, field.name, form)

    @cached_property
    def _forms_in_training(self) -> dict[str, Form]:
        return forms_in_training(self._outermost, self._fitted_on or self.features)

    def _tidied(self, scores: Any, linked: bool) -> Any:
        if isinstance(scores, list):
            raise JobRefused("it has several sets of classes. Pick the outputs in a function, with format: python.")
        if self._family.method_name(self._method(linked)) == "predict_proba":
            _check_probabilities(self._final, np.asarray(scores))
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
        if self.repack:
            return self.repack(frame)
        return frame.to_numpy() if self._nameless else frame


def _takes_missing(estimator: Any) -> bool:
    if hasattr(sklearn.utils, "get_tags"):  # since scikit-learn 1.6
        return sklearn.utils.get_tags(estimator).input_tags.allow_nan
    return estimator._get_tags()["allow_nan"]


def _check_probabilities(estimator: Any, probabilities: np.ndarray) -> None:
    """A pickle that the user has loaded no longer says which version it came from."""
    if class_name(estimator).startswith("sklearn.") and (probabilities > 1.001).any():
        raise JobRefused(
            f"the model gives the probability {np.nanmax(probabilities):g}. Trees from before scikit-learn 1.4 do that "
            f"in a later one, and this is {sklearn.__version__}. Install the version that trained it, or retrain."
        )
