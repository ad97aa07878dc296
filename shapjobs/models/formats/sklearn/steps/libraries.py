"""Finds which column each output is made from, for the steps of other libraries that work column by column.

These rules are checked on mixtures of the background against the step itself, since a library may change.
"""

from collections.abc import Sequence
from typing import Any

from shapjobs.models.formats.sklearn.wrappers import class_name

_MIX_COLUMNS_OR_ROWS = {
    "category_encoders.HashingEncoder",
    "feature_engine.DropMissingData",
    "feature_engine.OutlierTrimmer",
    "feature_engine.RandomSampleImputer",
}
_FEATURE_ENGINE_PACKAGES = (
    *("discretisation", "encoding", "imputation", "outliers", "preprocessing", "scaling", "selection"),
    *("transformation", "creation.cyclical_features", "datetime.datetime", "datetime.datetime_ordinal"),
)
_KEEP_NAMES = ("skrub.Cleaner", "skrub.SelectCols", "skrub.DropCols", "skrub.DropSimilar", "skrub.SquashingScaler")

Sources = tuple[list[str], list[list[str]]]  # the outputs' names, and for each the inputs that it may be made from


def sources_of(step: Any, names: Sequence[str] | None) -> Sources | None:
    """Return the step's output names and each one's source columns, or None for an unknown step.

    `names` are the step's input columns.
    """
    name = class_name(step)
    if name == "optbinning.BinningProcess":
        return _by_name(step.get_support(names=True), names or step.variable_names, changed=[])
    if name.startswith("skrub.") and hasattr(step, "output_to_input_"):
        outputs = list(step.get_feature_names_out())
        return outputs, [[step.output_to_input_.get(output, output)] for output in outputs]
    if names is None or name in _MIX_COLUMNS_OR_ROWS:
        return None
    if name.startswith("category_encoders.") and hasattr(step, "cols"):
        return _by_name(step.get_feature_names_out(), names, step.cols)
    if f"{type(step).__module__}.".startswith(tuple(f"feature_engine.{part}." for part in _FEATURE_ENGINE_PACKAGES)):
        return _by_name(step.get_feature_names_out(), names, getattr(step, "variables_", None) or [])
    return _by_name(step.get_feature_names_out(), names, changed=[]) if name in _KEEP_NAMES else None


def _by_name(outputs: Sequence[Any], inputs: Sequence[Any], changed: Sequence[Any]) -> Sources:
    """Match each output to the input of its name, and to each changed input whose name it has with a suffix."""
    outputs, known = list(map(str, outputs)), set(map(str, inputs))
    if set(outputs) <= known:
        return outputs, [[output] for output in outputs]
    stems = list(map(str, changed))
    sources = []
    for output in outputs:
        with_suffix = [stem for stem in stems if output.startswith(f"{stem}_")]
        sources.append([output, *with_suffix] if output in known else with_suffix)
    return outputs, sources
