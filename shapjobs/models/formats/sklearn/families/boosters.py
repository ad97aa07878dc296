"""Describes the scikit-learn estimators of XGBoost, LightGBM and CatBoost."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, ModelRaised, gist, misread
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples, NamelessModel
from shapjobs.models.formats import booster_library, library
from shapjobs.models.formats.sklearn.family import Linked, input_count, register_family
from shapjobs.models.formats.sklearn.wrappers import UNEXPECTED
from shapjobs.models.model import Model
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs, Unsupported, dense
from shapjobs.models.structure.scores import Score


@register_family("xgboost")
@register_family("lightgbm")
@register_family("catboost")
class Wrapped(Linked):
    """Describes a booster's scikit-learn wrapper, by adopting it with the module of its own format."""

    raw_scale = "raw"

    def __init__(self, estimator: Any, inputs: Inputs) -> None:
        super().__init__(estimator, inputs)
        self._kind = str(booster_library(estimator))
        self._spec = ModelSettings()
        self._model: Any = None
        try:
            self._model = self._adopt_booster()
            self.link = self._model.link
        except (JobRefused, *UNEXPECTED) as error:
            self._unsupported = f"its {self.name} cannot be read as trees ({gist(error)})"

    def _adopt_booster(self) -> Model:
        try:
            return library(self._kind).adopt(self.estimator, self._spec, Examples())
        except NamelessModel:
            numbers = list(map(str, range(input_count(self.estimator) or 0)))
            numbered = self._spec.model_copy(update={"features": numbers})
            return library(self._kind).adopt(self.estimator, numbered, Examples())

    def expect_offsets(self) -> None:
        """Load the booster for an offset, which in XGBoost takes the place of the base score."""
        if self._kind == "xgboost" and self._model:
            self._spec = ModelSettings(offset_column="offset")
            self._model = self._adopt_booster()

    def margins(self) -> list[Score]:
        if self._model is None:
            raise Unsupported(self._unsupported)
        columns = range(len(self._model.features))
        return self._model.predictor.margins(
            self.inputs.then(partial(_encode_table, self._model), columns, linear=True)
        )

    def predict(self) -> list[Score]:
        self.margins()
        if self.link is None:
            raise Unsupported(f"the objective of its {self.name} gives a response that is not read")
        return super().predict()

    def raw(self) -> list[Score]:
        return self.margins()

    def method_name(self, method: str) -> str:
        return method

    def call_estimator(self, method: str, table: Any) -> Any:
        options = {}
        if self._spec.offset_column:
            options["base_margin"] = np.zeros((table.shape[0], len(self._model.outputs)))
        if method == "raw":
            return library(self._kind).wrapper_raw(self.estimator, table, self._model, **options)
        return getattr(self.estimator, method)(table, **options)

    def call_whole_model(self, method: str, outermost: Any, given: Any, transformed: Callable[[], Any]) -> Any:
        """Call the whole model. For a margin, which a pipeline has no method for, call the booster instead.

        That margin is checked against the whole model's prediction, where the link is known.
        """
        if method != "raw" and not self._spec.offset_column:
            return getattr(outermost, method)(given)
        table = transformed()
        margins = library(self._kind).wrapper_raw(self.estimator, table, self._model)
        predictions = (outermost.predict_proba if hasattr(self.estimator, "predict_proba") else outermost.predict)(
            given
        )
        if self.link:
            _check_margins(
                np.reshape(margins, (len(predictions), -1)), np.reshape(predictions, (len(predictions), -1)), self.link
            )
        return self.call_estimator(method, table) if self._spec.offset_column else margins


def _check_margins(margins: np.ndarray, predictions: np.ndarray, link: Link) -> None:
    """Check that the predictions are the link of the margins or, as for some objectives, the margins or their sign."""
    wanted = predictions[:, 1] if predictions.shape[1] > margins.shape[1] else predictions[:, 0]
    with np.errstate(over="ignore"):
        forms = [form[:, 0] for form in (link.on_numbers(margins.astype(float)), margins, margins > 0)]
    wrong = [~np.isclose(form, wanted, rtol=1e-4, atol=1e-6 * np.abs(wanted).max(), equal_nan=True) for form in forms]
    if all(mismatches.any() for mismatches in wrong):
        raise misread(forms[0][wrong[0]][0], wanted[wrong[0]][0])


def _encode_table(model: Model, table: Any) -> Rows:
    """Encode the table that leaves a pipeline's transformers as the booster's own `Rows`."""
    encoder = model.encoder
    if sparse.issparse(table) and encoder.absent_is_missing:
        stored = table.tocoo()
        table = np.full(table.shape, np.nan, np.float32)
        table[stored.row, stored.col] = stored.data
    if not encoder.levels and not (encoder.categorical and model.library == "catboost"):
        if encoder.categorical and isinstance(table, pd.DataFrame):  # an older XGBoost goes by the frame's own codes
            table = table.apply(lambda c: c.cat.codes.where(c.notna()) if c.dtype == "category" else c)
        values = dense(table, encoder.dtype)
        return Rows(values if model.spec.missing is None else np.where(values == model.spec.missing, np.nan, values))
    frame = pd.DataFrame(table).infer_objects().set_axis(list(model.features), axis=1)
    rows = encoder.encode(pa.Table.from_pandas(frame, preserve_index=False, nthreads=1))
    if rows.problems:
        raise ModelRaised(next(iter(rows.problems.values())).text)
    return rows
