"""Reads any scikit-learn estimator or pipeline, from joblib, pickle or skops."""

import inspect
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import is_classifier, is_outlier_detector

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, gist, running_model
from shapjobs.models.encoding.frames import as_frame
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats import wrap
from shapjobs.models.formats.frames import FramePredictor
from shapjobs.models.formats.sklearn import families  # noqa: F401  Importing them registers them.
from shapjobs.models.formats.sklearn.columns import dropped_columns, fitted_names, needed_features, stored_names
from shapjobs.models.formats.sklearn.encoder import SklearnEncoder
from shapjobs.models.formats.sklearn.family import family_after
from shapjobs.models.formats.sklearn.pickles import unpickle
from shapjobs.models.formats.sklearn.steps.reads import Columns, names_after
from shapjobs.models.formats.sklearn.wrappers import (
    UNEXPECTED,
    children,
    class_name,
    parts_of,
    sequentially,
    split_after,
    transformed,
    unwrap_pipeline,
)
from shapjobs.models.isolation.imports import Imports
from shapjobs.models.model import Model, Split, class_names, output_names
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score

TABLE_CELLS = 2**24  # the budget for the widest intermediate table of one call
FEWEST_AT_ONCE = 1024  # rows in one call

warnings.filterwarnings("ignore", "X does not have valid feature names, but LGBM")  # it invents names in fit


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    estimator, imports = unpickle(file, spec)
    return wrap(estimator, spec, examples, imports if spec.files or imports.helpers.sources else None)


def adopt(estimator: Any, spec: ModelSettings, examples: Examples, imports: Imports | None = None) -> Model:
    if spec.iterations or spec.missing is not None:
        raise JobRefused("model.iterations and model.missing are not for scikit-learn estimators. Remove them.")
    predictor = SklearnPredictor(estimator, spec, examples, imports)
    features = predictor.features
    if predictor.fitted_on and list(features) != stored_names(estimator):  # a worker has no data to go by
        spec = spec.model_copy(update={"features": list(features)})
    encoder = SklearnEncoder(
        spec=spec,
        features=features,
        takes_missing=_takes_missing(estimator),
        estimator=estimator,
        fitted_on=predictor.fitted_on or features,
    )
    final, classes = predictor.final, predictor.classes
    has_probability = hasattr(final, "predict_proba")
    return Model(
        spec=spec,
        library="sklearn",
        encoder=encoder,
        predictor=predictor,
        outputs=output_names(classes if len(classes) > 2 and spec.output != "raw" else []),
        classes=class_names(classes),
        link=predictor.family.link,
        raw_scale=predictor.family.raw_scale,
        has_probability=has_probability,
        has_response=has_probability or not (classes or is_outlier_detector(final)),
        holds_gil=True,
    )


class SklearnPredictor(FramePredictor):
    def __init__(self, estimator: Any, spec: ModelSettings, examples: Examples, imports: Imports | None) -> None:
        self.imports = imports
        self._outermost = estimator
        self._steps, self.final = unwrap_pipeline(estimator)
        self.rows_at_once = _rows_at_once(estimator)
        self.classes = list(getattr(self.final, "classes_", [])) if is_classifier(self.final) else []
        first = self._steps[0] if self._steps else self.final
        count = getattr(estimator, "n_features_in_", getattr(first, "n_features_in_", None))
        self.fitted_on = fitted_names(estimator, spec.features or examples.names)
        self._array_type = _type_of_skorch_input(first)
        self._nameless = not self.fitted_on and (count is not None or self._array_type is not None)
        needed = needed_features(estimator, self.fitted_on, spec, examples)
        # optbinning picks its columns by name, so a job may list them in any order, and others beside them.
        stored = self.fitted_on or (None if spec.features else list(map(str, getattr(first, "variable_names", ()))))
        self.features = tuple(needed or feature_names(spec, stored, count))
        source = Inputs.of_features(
            lambda rows: self._as_fitted(as_frame(self.features, rows), rows), len(self.features)
        )
        self._source = replace(source, names=None if self._nameless else self.features)
        source = self._with_dropped(self._source) if needed else self._source
        self._columns = Columns.of(source)
        self.family = family_after(self._steps, self.final, source)
        if spec.offset_column and spec.output != "raw":  # to a pipeline's raw output it is simply added
            self.family.expect_offsets()

    def _with_dropped(self, source: Inputs) -> Inputs:
        """Restore the column positions of training, by which the steps know their columns.

        A dropped column is described as reading feature 0, which is harmless since no step takes it.
        """
        if set(self.fitted_on) - set(self.features) - dropped_columns(self._outermost, self.fitted_on):
            return source.untraced("model.features leaves out columns that its steps are not known to drop")
        index_of = {name: index for index, name in enumerate(self.features)}
        return source.then(lambda frame: frame, [index_of.get(name, 0) for name in self.fitted_on], linear=True)

    def split_after(self, step: str) -> Split:
        steps, rest = split_after(self._outermost, step)
        return Split(
            partial(self._transform_rows, steps),
            partial(names_after, steps, rest, self._columns),
            partial(adopt, rest, imports=self.imports),
        )

    def _transform_rows(self, steps: list[Any], rows: Rows) -> Any:
        assert rows.user_frame is not None
        with running_model(), self.imports or nullcontext():
            return transformed(steps, self._as_fitted(rows.user_frame.copy(), rows))

    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        method = self._method(linked)
        inputs = self._as_fitted(frame, rows)
        with sequentially():
            if rows.user_frame is None:  # encoded rows, such as mixtures
                scores = self.family.call_estimator(method, transformed(self._steps, inputs))
            elif rows.made is not None:  # share the steps' output with the solver, so that they run once
                rows.made.setdefault(self._source, inputs)
                scores = self.family.call_estimator(method, self.family.inputs.table(rows, rows.made))
            else:  # the user's own frame goes to the user's whole object
                scores = self.family.call_whole_model(
                    method, self._outermost, inputs, partial(transformed, self._steps, inputs)
                )
        if isinstance(scores, list):
            raise JobRefused("it has several sets of classes. Pick the outputs in a function, with format: python.")
        if self.family.method_name(method) == "predict_proba":
            _check_probabilities(self.final, np.asarray(scores))
        return scores[:, 1] if len(self.classes) == 2 and np.shape(scores)[1:] == (2,) else scores

    def describe(self, linked: bool) -> list[Score]:
        try:
            scores = getattr(self.family, self._method(linked))()
        except UNEXPECTED as error:
            raise Unsupported(f"its {self.family.name} is not laid out as shapjobs expects ({gist(error)})") from None
        return scores[1:] if len(self.classes) == len(scores) == 2 else scores

    def name_outputs(self, count: int) -> tuple[str, ...]:
        return output_names(self.classes if len(self.classes) == count else range(count))

    def _method(self, linked: bool) -> str:
        if not linked:
            return "raw"
        return "predict_proba" if hasattr(self.final, "predict_proba") else "predict"

    def _as_fitted(self, frame: pd.DataFrame, rows: Rows) -> Any:
        """Convert a frame to the kind of container that the estimator expects."""
        if self._array_type:
            return frame.to_numpy(self._array_type, copy=True)
        if rows.to_user_container:
            return rows.to_user_container(frame)
        return frame.to_numpy() if self._nameless else frame


def _type_of_skorch_input(estimator: Any) -> str | None:
    """Return the type of array that a skorch net of one argument needs, or None for any other estimator."""
    if not any(kind.__module__.startswith("skorch.") for kind in type(estimator).__mro__):
        return None
    module: Any = getattr(estimator, "module_", None)
    arguments = inspect.signature(module.forward).parameters.values() if module else ()
    if (
        sum(
            argument.default is argument.empty and argument.kind == argument.POSITIONAL_OR_KEYWORD
            for argument in arguments
        )
        != 1
    ):
        return None
    return "float64" if "float64" in str(getattr(next(module.parameters(), None), "dtype", "")) else "float32"


def _rows_at_once(estimator: Any) -> int:
    """Choose how many rows to score in one call, from the widest table that any step makes."""
    widths = (_widest_table(vars(part)) for part in parts_of(estimator) if hasattr(part, "__dict__"))
    return max(TABLE_CELLS // max(widths, default=1), FEWEST_AT_ONCE)


def _widest_table(fitted: dict[str, Any]) -> int:
    """Return the width of a step's inputs, of a net's widest layer, or of a kernel over the training rows."""
    layers = fitted["intercepts_"] if isinstance(fitted.get("intercepts_"), list) else []
    arrays = (fitted.get("X_fit_", ()), fitted.get("X_train_", ()), *layers)
    lengths = (array.shape[0] for array in arrays if getattr(array, "ndim", 0))
    return max([fitted.get("n_features_in_") or 1, *lengths])


def _takes_missing(outermost: Any) -> bool:
    """Say whether a model may take missing values.

    Only the tags of a bare scikit-learn estimator are trusted. Any other model is assumed to take them.
    """
    steps, estimator = unwrap_pipeline(outermost)
    if steps or not class_name(estimator).startswith("sklearn.") or any(True for _ in children(estimator)):
        return True
    if hasattr(sklearn.utils, "get_tags"):  # since scikit-learn 1.6
        return sklearn.utils.get_tags(estimator).input_tags.allow_nan
    return estimator._get_tags()["allow_nan"]


def _check_probabilities(estimator: Any, probabilities: np.ndarray) -> None:
    """Refuse probabilities over 1. They are the only sign that an estimator in memory came from too old a pickle."""
    if class_name(estimator).startswith("sklearn.") and (probabilities > 1.001).any():
        raise JobRefused(
            f"the model gives the probability {np.nanmax(probabilities):g}. Trees from before scikit-learn 1.4 do that "
            f"in a later one, and this is {sklearn.__version__}. Install the version that trained it, or retrain."
        )
