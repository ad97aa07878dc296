"""The table that leaves a pipeline's transformers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.utils import _safe_indexing

from shapjobs.errors import gist
from shapjobs.models.formats.sklearn.steps.polynomials import polynomial_after
from shapjobs.models.formats.sklearn.steps.reads import Columns, after, columns_after, is_linear
from shapjobs.models.formats.sklearn.wrappers import UNEXPECTED, transformed
from shapjobs.models.structure.inputs import Inputs, Unsupported, dense


def through(steps: Sequence[Any], inputs: Inputs, count: int | None) -> Inputs:
    """`count` is how many columns come out, if that is known."""
    if inputs.unsupported:
        return inputs
    try:
        columns = columns_after(steps, Columns.of(inputs), count)
        result = after(inputs, partial(transformed, steps), columns, all(map(is_linear, steps)))
        if not result.joint.any():
            return result
        return replace(
            result, polynomial=polynomial_after(steps, inputs, count), make_joint=_only_joint(steps, result.joint)
        )
    except Unsupported as unsupported:
        return inputs.untraced(str(unsupported))
    except UNEXPECTED as error:
        return inputs.untraced(f"its pipeline's columns cannot be traced to their sources ({gist(error)})")


def _only_joint(steps: Sequence[Any], joint: np.ndarray) -> Callable[[Any], np.ndarray] | None:
    """Encoding text is most of a pipeline's time, and a last ColumnTransformer can leave that out."""
    *earlier, last = steps
    if type(last) is not ColumnTransformer or last.transformer_weights:
        return None
    spans = last.output_indices_
    needed = [(inner, columns, spans[name]) for name, inner, columns in last.transformers_ if joint[spans[name]].any()]

    def make(table: Any) -> np.ndarray:
        table = transformed(earlier, table)
        made = np.zeros((len(joint), table.shape[0])).T
        for inner, columns, span in needed:
            made[:, span] = dense(transformed([inner], _safe_indexing(table, columns, axis=1)), np.float64)
        return made

    return make
