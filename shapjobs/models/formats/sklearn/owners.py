"""Which source column each column that leaves a pipeline's transformers is made from."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion

from shapjobs.models.formats.sklearn.wrappers import PIPELINES, class_name, transformers
from shapjobs.models.structure.inputs import Unsupported

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
# Listed by hand: Normalizer, for one, names its outputs after its inputs and yet mixes them.
_COLUMN_BY_COLUMN = (
    *_SCALERS,
    *(preprocessing.PowerTransformer, preprocessing.QuantileTransformer, preprocessing.SplineTransformer),
    *(preprocessing.OrdinalEncoder, preprocessing.OneHotEncoder, preprocessing.TargetEncoder),
    *(preprocessing.Binarizer, preprocessing.KBinsDiscretizer, impute.SimpleImputer, impute.MissingIndicator),
)


def owners_after(steps: Sequence[Any], owners: list[int], count: int | None) -> list[int]:
    """`owners` is of the columns that go in. `count` is how many come out, if that is known."""
    steps = transformers(list(steps))
    for i, step in enumerate(steps):
        wanted = getattr(steps[i + 1], "n_features_in_", None) if i + 1 < len(steps) else count
        owners = _through(step, owners, wanted)
    if count is not None and len(owners) != count:
        raise Unsupported("its pipeline's columns cannot be traced to their sources")
    return owners


def _through(step: Any, owners: list[int], count: int | None) -> list[int]:
    if step == "drop" or count == 0:
        return []
    if len(set(owners)) == 1 and count is not None:  # there is nothing to mix
        return owners[:1] * count
    if class_name(step) in PIPELINES:
        return owners_after([inner for _, inner in step.steps], owners, count)
    if type(step) is FeatureUnion:
        return [owner for _, inner in step.transformer_list for owner in owners_after([inner], owners, None)]
    if type(step) is ColumnTransformer:
        return _through_columns(step, owners)
    if type(step) is preprocessing.FunctionTransformer and (step.func is None or _elementwise(step.func)):
        return owners
    if type(step) in _COLUMN_BY_COLUMN or _selects(step):
        return _by_names(step, owners)
    raise Unsupported(f"the step {type(step).__name__} of its pipeline may mix columns")


def is_linear(step: Any, missing: bool = False) -> bool:
    """Whether each column that comes out is a constant plus a multiple of one that went in."""
    for name in ("steps", "transformer_list", "transformers_"):
        if class_name(step) in (*PIPELINES, "sklearn.FeatureUnion", "sklearn.ColumnTransformer") and hasattr(
            step, name
        ):
            return all(
                is_linear(each, missing) for each in transformers([inner for _, inner, *_ in getattr(step, name)])
            )
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None and step.inverse_func is None
    if type(step) is impute.SimpleImputer:
        return not missing and bool(pd.isna(step.missing_values))
    return step == "drop" or _selects(step) or (type(step) in _SCALERS and not getattr(step, "clip", False))


def _selects(step: Any) -> bool:
    return isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn.")


def _elementwise(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.nin == 1 and function.signature is None


def _through_columns(step: ColumnTransformer, owners: list[int]) -> list[int]:
    found = []
    for name, inner, _ in step.transformers_:
        span = step.output_indices_[name]
        if span.stop > span.start:
            taken = [owners[i] for i in step._transformer_to_input_indices[name]]
            found += owners_after([inner], taken, span.stop - span.start)
    return found


def _by_names(step: Any, owners: list[int]) -> list[int]:
    """Such a step puts an input's name into the name of each output, so marked names show the way."""
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    if hasattr(step, "feature_name_combiner"):
        step.feature_name_combiner = "concat"
    names = step.get_feature_names_out([f"<<{i}>>" for i in range(len(owners))])
    return [owners[int(re.findall(r"<<(\d+)>>", name)[0])] for name in names]
