"""Copies what a user's step has fitted, such as arrays, mappings and inner steps, so that it accepts `symbols`."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from shapjobs.models.formats.sklearn.steps.symbols import (
    Column,
    Symbol,
    SymbolTable,
    Untraceable,
    columns_in,
    elementwise,
    reads_in,
    symbols_in,
    table_of,
)
from shapjobs.models.structure.inputs import Reads

# Takes a step, the features that each input column reads, and the columns' names. Returns both for its output.
Follow = Callable[[Any, Sequence[Reads], Sequence[str] | None], tuple[Sequence[Reads], Any]]


def with_symbols_allowed(fitted: Any, follow: Follow) -> Any:
    """Return a copy of a fitted value that a symbol can index or, for a step, be transformed by.

    A value of any other kind is returned unchanged.
    """
    if type(fitted) is dict:
        return _Mapping({key: with_symbols_allowed(value, follow) for key, value in fitted.items()})
    if type(fitted) in (list, tuple):
        return type(fitted)(with_symbols_allowed(value, follow) for value in fitted)
    if type(fitted) is np.ndarray and fitted.ndim == 1:
        return fitted.view(_Array)
    if hasattr(fitted, "fit") and hasattr(fitted, "transform") and not isinstance(fitted, type):
        step = copy.copy(fitted)
        vars(step)["transform"] = partial(_transform, fitted, follow)
        return step
    return fitted


class _Mapping(dict[Any, Any]):
    """Represents a fitted mapping that a symbol may index."""

    def __getitem__(self, key: Any) -> Any:
        return Column(reads_in([self, key])) if symbols_in(key) else super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return Column(reads_in([self, key, default])) if symbols_in(key) else super().get(key, default)


class _Array(np.ndarray):
    """Represents a fitted array that a symbol may index."""

    def __getitem__(self, key: Any) -> Any:
        return elementwise([key]) if isinstance(key, Symbol) else super().__getitem__(key)


def _transform(step: Any, follow: Follow, table: Any, *arguments: Any, **options: Any) -> Any:
    """Stand in for an inner step's `transform`: return symbols for its output, without running it."""
    if not isinstance(table, Symbol) or symbols_in([arguments, options]):
        raise Untraceable(f"gives {type(step).__name__} something other than its columns")
    if not isinstance(table, SymbolTable):  # whatever is made of one column reads just what that does
        return Column(reads_in(table))
    reads, names = follow(step, [frozenset(column.reads) for column in columns_in([table])], table.labels)
    return table_of((Column(set(features)) for features in reads), names)
