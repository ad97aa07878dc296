"""Which source column each column that leaves a pipeline's transformers is made from."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion, Pipeline

from shapjobs.models.sklearn.ensembles import NoTreeGame

# Listed by hand: Normalizer, for one, names its outputs after its inputs and yet mixes them.
_COLUMN_BY_COLUMN = (
    *(preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler, preprocessing.RobustScaler),
    *(preprocessing.PowerTransformer, preprocessing.QuantileTransformer, preprocessing.SplineTransformer),
    *(preprocessing.OrdinalEncoder, preprocessing.OneHotEncoder, preprocessing.TargetEncoder),
    *(preprocessing.Binarizer, preprocessing.KBinsDiscretizer, impute.SimpleImputer, impute.MissingIndicator),
)


def owners_after(steps: Sequence[Any], owners: list[int], count: int | None) -> list[int]:
    """`owners` is of the columns that go in. `count` is how many come out, if that is known."""
    steps = [step for step in steps if step not in (None, "passthrough")]
    for i, step in enumerate(steps):
        wanted = getattr(steps[i + 1], "n_features_in_", None) if i + 1 < len(steps) else count
        owners = _through(step, owners, wanted)
    if count is not None and len(owners) != count:
        raise NoTreeGame("its pipeline's columns cannot be traced to their sources")
    return owners


def _through(step: Any, owners: list[int], count: int | None) -> list[int]:
    if step == "drop" or count == 0:
        return []
    if len(set(owners)) == 1 and count is not None:  # there is nothing to mix
        return owners[:1] * count
    if type(step) is Pipeline:
        return owners_after([inner for _, inner in step.steps], owners, count)
    if type(step) is FeatureUnion:
        return [owner for _, inner in step.transformer_list for owner in owners_after([inner], owners, None)]
    if type(step) is ColumnTransformer:
        return _through_columns(step, owners)
    if type(step) is preprocessing.FunctionTransformer and (step.func is None or _elementwise(step.func)):
        return owners
    selects = isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn.")
    if type(step) in _COLUMN_BY_COLUMN or selects:
        return _by_names(step, owners)
    raise NoTreeGame(f"the step {type(step).__name__} of its pipeline may mix columns")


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
