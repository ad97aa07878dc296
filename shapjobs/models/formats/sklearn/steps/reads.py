"""Finds which features each column that leaves a pipeline's transformers is made from."""

import copy
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion

from shapjobs.models.formats.sklearn.columns import stored_names
from shapjobs.models.formats.sklearn.steps.libraries import sources_of
from shapjobs.models.formats.sklearn.steps.symbols import Untraceable
from shapjobs.models.formats.sklearn.steps.tracing import traced
from shapjobs.models.formats.sklearn.wrappers import PIPELINES, UNEXPECTED, ScorecardBinning, class_name, transformers
from shapjobs.models.structure.inputs import Inputs, Reads, Unsupported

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


class Columns(NamedTuple):
    """Describes what is known of a table between two steps. The fields are those of `Inputs`."""

    reads: Sequence[Reads]
    names: tuple[str, ...] | None = None
    mixed_by: str | None = None
    traced: bool = False

    @classmethod
    def of(cls, inputs: Inputs) -> "Columns":
        return cls(inputs.reads, inputs.names, inputs.mixed_by, inputs.traced)

    def making(self, reads: Sequence[Reads]) -> "Columns":
        """Describe the unnamed columns that a step makes of these, given the features that each new column reads."""
        return self._replace(reads=reads, names=None)

    def pick(self, places: Sequence[int]) -> "Columns":
        names = self.names and tuple(self.names[place] for place in places)
        return self._replace(reads=[self.reads[place] for place in places], names=names)


def after(inputs: Inputs, make: Callable[[Any], Any], columns: Columns, linear: bool = False) -> Inputs:
    """Return the `Inputs` that `make` produces from `inputs`, described by `columns`."""
    made = inputs.followed_by(make, columns.reads, linear)
    return replace(made, names=columns.names, mixed_by=columns.mixed_by, traced=columns.traced)


def columns_after(steps: Sequence[Any], columns: Columns, count: int | None) -> Columns:
    """Follow the columns through some steps. `count` is how many come out, if that is known."""
    for step, wanted in with_counts(steps, count):
        columns = _follow_step(step, columns, wanted)
    if count is not None and len(columns.reads) != count:
        raise Unsupported("its pipeline's columns cannot be traced to their sources")
    return columns


def names_after(steps: Sequence[Any], following: Any, columns: Columns) -> list[str]:
    """Name the columns that come out of some steps, where that can be told without any rows."""
    names: Any = columns.names
    for step in steps:
        try:
            names = step.get_feature_names_out(None if hasattr(step, "feature_names_in_") else names)
        except UNEXPECTED:
            names = None
    if names is not None:
        return list(map(str, names))
    with suppress(Unsupported, *UNEXPECTED):
        if names := columns_after(steps, columns, None).names:
            return list(map(str, names))
    return stored_names(following)


def with_counts(steps: Sequence[Any], count: int | None) -> list[tuple[Any, int | None]]:
    """Pair each active step with its number of output columns, or None.

    The number comes from the next step's `n_features_in_`, and is `count` for the last step.
    """
    steps = transformers(list(steps))
    return list(zip(steps, [*(getattr(step, "n_features_in_", None) for step in steps[1:]), count], strict=False))


def _follow_step(step: Any, columns: Columns, count: int | None) -> Columns:
    """Describe the columns that leave one step. `count` is how many there are, if that is known."""
    if step == "drop" or count == 0:
        return columns.making([])
    if hasattr(step, "feature_names_in_") and len(step.feature_names_in_) == len(columns.reads):
        columns = columns._replace(names=tuple(step.feature_names_in_))
    everything = frozenset().union(*columns.reads)
    if len(everything) == 1 and count is not None:  # there is nothing to mix
        return columns.making([everything] * count)
    if isinstance(step, ScorecardBinning):
        return _follow_step(step.scorecard.binning_process_, columns, count)
    if class_name(step) in PIPELINES:
        return columns_after([inner for _, inner in step.steps], columns, count)
    if type(step) is FeatureUnion:
        return _side_by_side([columns_after([inner], columns, None) for _, inner in step.transformer_list])
    if type(step) is ColumnTransformer:
        return _side_by_side(
            [columns_after([inner], columns.pick(taken), width) for inner, _, taken, width in branches(step)]
        )
    if type(step) is preprocessing.FunctionTransformer and (step.func is None or _elementwise(step.func)):
        return columns
    if type(step) in _COLUMN_BY_COLUMN or _selects(step):
        return columns.making(_by_names(step, columns.reads))
    return _follow_library_step(step, columns, count) or _follow_mixing_step(step, columns, count)


def _follow_library_step(step: Any, columns: Columns, count: int | None) -> Columns | None:
    """Follow a column-by-column step of another library, or return None if `libraries` does not know it."""
    if class_name(step) == "feature_engine.SklearnTransformerWrapper":
        return _follow_wrapper(step, columns)
    names = list(map(str, columns.names or getattr(step, "variable_names", None) or ()))
    known = sources_of(step, names or None)
    if not known or count not in (None, len(known[0])):
        return None
    outputs, sources = known
    reads_of = dict(zip(names, columns.reads, strict=True))
    reads = [frozenset().union(*(reads_of[name] for name in inputs)) for inputs in sources]
    is_ambiguous = any(len(inputs) > 1 for inputs in sources)
    mixed_by = columns.mixed_by or (f"the step {type(step).__name__} of its pipeline" if is_ambiguous else None)
    return Columns(reads, tuple(outputs), mixed_by, traced=True)


def _follow_wrapper(wrapper: Any, columns: Columns) -> Columns:
    """Follow a wrapper of feature-engine's, which gives some columns to a step and keeps or replaces them by name."""
    names = list(columns.names or ())
    inner = _follow_step(wrapper.transformer_, columns.pick([names.index(name) for name in wrapper.variables_]), None)
    made = dict(zip(wrapper.transformer_.get_feature_names_out(wrapper.variables_), inner.reads, strict=True))
    reads_of = dict(zip(names, columns.reads, strict=True)) | made
    outputs = tuple(wrapper.get_feature_names_out())
    return Columns([reads_of[name] for name in outputs], outputs, inner.mixed_by, traced=True)


def _follow_mixing_step(step: Any, columns: Columns, count: int | None) -> Columns:
    """Follow a step that may mix columns. If it cannot be traced, assume that every output reads every input."""
    name = f"the step {type(step).__name__} of its pipeline"
    if type(step) is preprocessing.PolynomialFeatures:
        reads = [
            frozenset().union(*(columns.reads[i] for i in np.flatnonzero(powers).tolist())) for powers in step.powers_
        ]
        return columns.making(reads)._replace(mixed_by=name)
    if type(step) is preprocessing.FunctionTransformer or not class_name(step).startswith("sklearn."):
        try:
            reads, names = traced(step, columns.reads, columns.names, _follow)
            if count in (None, len(reads)):
                return Columns(reads, names, columns.mixed_by or name, traced=True)
        except Untraceable as doubt:
            name = f"{name}, which cannot be followed where it {doubt},"
    count = count or getattr(step, "_n_features_out", None)
    if count is None:
        raise Unsupported(f"{name} may mix columns")
    return columns.making([frozenset().union(*columns.reads)] * count)._replace(mixed_by=name)


def _follow(step: Any, reads: Sequence[Reads], names: Sequence[str] | None) -> tuple[Sequence[Reads], Any]:
    """Follow a step that a user's own step calls."""
    count = len(step.get_feature_names_out()) if len(reads) == 1 and hasattr(step, "get_feature_names_out") else None
    columns = _follow_step(step, Columns(reads, tuple(names) if names else None), count)
    return columns.reads, columns.names


def _side_by_side(parts: Sequence[Columns]) -> Columns:
    widest = max(parts, key=lambda part: max(map(len, part.reads), default=0))
    reads = [reads for part in parts for reads in part.reads]
    return Columns(reads, None, widest.mixed_by, any(part.traced for part in parts))


def branches(step: ColumnTransformer) -> list[tuple[Any, Any, list[int], int]]:
    """List the transformers that have output, as (transformer, column selector, input indices, output width)."""
    widths = {name: span.stop - span.start for name, span in step.output_indices_.items()}
    indices = step._transformer_to_input_indices
    return [
        (inner, selector, indices[name], widths[name]) for name, inner, selector in step.transformers_ if widths[name]
    ]


def is_linear(step: Any, missing: bool = False) -> bool:
    """Say whether each output column is a constant plus a multiple of one input column.

    `missing` says whether the input may have missing values, in which case an imputer is not linear.
    """
    has_parts = class_name(step) in (*PIPELINES, "sklearn.FeatureUnion", "sklearn.ColumnTransformer")
    for name in ("steps", "transformer_list", "transformers_"):
        if has_parts and hasattr(step, name):
            parts = transformers([inner for _, inner, *_ in getattr(step, name)])
            return all(is_linear(part, missing) for part in parts)
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None and step.inverse_func is None
    if type(step) is impute.SimpleImputer:
        return not missing and bool(pd.isna(step.missing_values))
    return step == "drop" or _selects(step) or (type(step) in _SCALERS and not getattr(step, "clip", False))


def _selects(step: Any) -> bool:
    return isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn.")


def _elementwise(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.nin == 1 and function.signature is None


def _by_names(step: Any, reads: Sequence[Reads]) -> list[Reads]:
    """Return what each output reads, for a step that builds its output names from its input names.

    The inputs are renamed "<<0>>", "<<1>>" and so on, and each output's name then reveals its input.
    """
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    if hasattr(step, "feature_name_combiner"):
        step.feature_name_combiner = "concat"
    names = step.get_feature_names_out([f"<<{i}>>" for i in range(len(reads))])
    return [reads[int(re.findall(r"<<(\d+)>>", name)[0])] for name in names]
