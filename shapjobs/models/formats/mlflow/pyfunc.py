"""Loads an MLflow model through its `pyfunc`, where it has no native file that shapjobs reads."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.config.model import ModelSettings
from shapjobs.models.encoding.dtypes import as_type
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.mlflow.mlmodel import MLmodel
from shapjobs.models.formats.mlflow.registry import client_library
from shapjobs.models.formats.python import FunctionPredictor, adopt
from shapjobs.models.isolation.helpers import in_a_folder, unpack
from shapjobs.models.isolation.imports import Imports
from shapjobs.models.isolation.pickled_versions import same_sklearn
from shapjobs.models.model import Model

_NUMBERS = {"double": "float64", "float": "float32", "long": "int64", "integer": "int32", "boolean": "bool"}


def load_pyfunc(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    folder = in_a_folder(unpack(file.content))
    mlflow = client_library()
    mlmodel = MLmodel.parse((folder / "MLmodel").read_bytes(), file.path)
    optional = mlmodel.optional
    left_out = set(optional) - set(spec.features) if spec.features else examples.absent(optional)
    features = feature_names(spec, [name for name in mlmodel.features if name not in left_out], None)
    inputs = [column for column in mlmodel.inputs if str(column.get("name")) not in left_out]
    own_modules = Imports(
        folder / (mlmodel.flavours.get("python_function", {}).get("code") or "code"), {}, private=True
    )
    with own_modules, same_sklearn(spec, file.frozen):
        loaded = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
    spec = spec.model_copy(update={"features": features})
    model = adopt(partial(_predict, loaded, inputs), spec, examples, own_modules)
    assert isinstance(model.predictor, FunctionPredictor)
    return replace(model, library="mlflow", predictor=replace(model.predictor, about="an MLflow pyfunc"))


def _predict(loaded: Any, signature: list[dict[str, Any]], frame: pd.DataFrame) -> Any:
    """Call a pyfunc with the signature's types, since MLflow refuses any other, however well its values would fit."""
    if len(signature) == 1 and signature[0]["type"] == "tensor":
        return loaded.predict(frame.to_numpy(signature[0]["tensor-spec"]["dtype"]))
    kinds = zip(frame.columns, (column["type"] for column in signature), strict=False)
    return loaded.predict(frame.assign(**{name: _cast_column(frame[name], kind) for name, kind in kinds}))


def _cast_column(column: pd.Series, kind: str) -> pd.Series:
    column = column.astype(object).infer_objects() if column.dtype == "category" else column
    if kind == "float" and pd.api.types.is_float_dtype(column):
        return column.astype(np.float32)
    return as_type(column, np.dtype(_NUMBERS[kind])) if kind in _NUMBERS else column
