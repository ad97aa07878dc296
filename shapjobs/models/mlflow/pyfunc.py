"""Any other model in MLflow's layout, through its `pyfunc`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shapjobs.config.model import ModelSpec
from shapjobs.models.base import Examples, Model, Saved, feature_names
from shapjobs.models.forms import as_type
from shapjobs.models.helpers import unpack, unpacked
from shapjobs.models.imports import Imports
from shapjobs.models.mlflow.mlmodel import MLmodel
from shapjobs.models.mlflow.registry import client_library
from shapjobs.models.pickled_versions import same_sklearn
from shapjobs.models.python import FunctionModel

_NUMBERS = {"double": "float64", "float": "float32", "long": "int64", "integer": "int32", "boolean": "bool"}


def load_pyfunc(file: Saved, spec: ModelSpec, examples: Examples) -> Model:
    folder, mlflow = unpacked(unpack(file.content)), client_library()
    described = MLmodel.parse((folder / "MLmodel").read_bytes(), spec.path)
    optional = described.optional
    left_out = set(optional) - set(spec.features) if spec.features else examples.absent(optional)
    features = feature_names(spec, [name for name in described.features if name not in left_out], None)
    inputs = [each for each in described.inputs if str(each.get("name")) not in left_out]
    own_modules = Imports(
        folder / (described.flavours.get("python_function", {}).get("code") or "code"), {}, private=True
    )
    with own_modules, same_sklearn(spec, file.frozen):
        loaded = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
    model = FunctionModel(partial(_predict, loaded, inputs), spec.model_copy(update={"features": features}))
    model.library, model.obstacle, model.imports = "mlflow", "it is an MLflow pyfunc", own_modules
    return model


def _predict(loaded: Any, signature: list[dict[str, Any]], frame: pd.DataFrame) -> Any:
    """MLflow refuses a column whose type is not the signature's, however well its values would fit."""
    if len(signature) == 1 and signature[0]["type"] == "tensor":
        return loaded.predict(frame.to_numpy(signature[0]["tensor-spec"]["dtype"]))
    kinds = zip(frame.columns, (each["type"] for each in signature), strict=False)
    return loaded.predict(frame.assign(**{name: _typed(frame[name], kind) for name, kind in kinds}))


def _typed(column: pd.Series, kind: str) -> pd.Series:
    column = column.astype(object).infer_objects() if column.dtype == "category" else column
    if kind == "float" and pd.api.types.is_float_dtype(column):
        return column.astype(np.float32)
    return as_type(column, np.dtype(_NUMBERS[kind])) if kind in _NUMBERS else column
