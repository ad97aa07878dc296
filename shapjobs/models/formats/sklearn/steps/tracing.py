"""Run a user's own transformer on `symbols`, to learn which of its inputs each of its outputs reads."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from shapjobs.errors import gist
from shapjobs.models.formats.sklearn.steps.symbols import (
    Column,
    Doubt,
    Frame,
    Matrix,
    Symbol,
    Table,
    called,
    columns_in,
    symbols_in,
    table_of,
)
from shapjobs.models.structure.inputs import Reads


def traced(
    step: Any, reads: Sequence[Reads], names: Sequence[str] | None
) -> tuple[list[Reads], tuple[str, ...] | None]:
    """What each column that comes out reads, and the columns' names if they are in a frame. Or it raises Doubt."""
    table = table_of([Column(set(each)) for each in reads], None if getattr(step, "validate", False) else names)
    try:
        if type(step) is FunctionTransformer:
            result = _with_stand_ins(step.func)(table, **(step.kw_args or {}))
        else:  # on a copy, since it may keep what it is given
            result = _with_stand_ins(inspect.unwrap(type(step).transform))(copy.copy(step), table)
    except Exception as error:
        raise Doubt(f"raises {gist(error)}") from None
    if not isinstance(result, Symbol):
        raise Doubt(f"returns a {type(result).__name__} of its own")
    found = [frozenset(column.reads) for column in columns_in([result])]
    return found, tuple(result.labels) if isinstance(result, Frame) else None


def _with_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy in which NumPy and pandas take symbols, also for the other functions of its module."""
    if not isinstance(function, FunctionType):
        return function
    names = dict(function.__globals__)

    def copied(original: FunctionType) -> FunctionType:
        made = FunctionType(original.__code__, names, original.__name__, original.__defaults__, original.__closure__)
        made.__kwdefaults__ = original.__kwdefaults__
        return made

    for name, value in names.items():
        if value is np or value is pd:
            names[name] = _Library(value)
        elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            names[name] = copied(value)
    return copied(function)


class _Library:
    """NumPy or pandas. Left to themselves, their constructors and most of pandas would ask a symbol for its values."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._module, name)
        special = {"DataFrame": _DataFrame, "ndarray": Matrix, "c_": _SideBySide()}
        if name in special:
            return special[name]
        if not callable(own) or isinstance(own, np.ufunc) or (isinstance(own, type) and self._module is np):
            return own

        def function(*arguments: Any, **options: Any) -> Any:
            return _call(name, arguments, options) if symbols_in([arguments, options]) else own(*arguments, **options)

        return function


def _call(name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    first = arguments[0] if arguments else None
    if name in ("array", "asarray", "asanyarray") and isinstance(first, Symbol):
        return Matrix(first.parts) if isinstance(first, Table) else first
    if name == "concat" and options.get("axis") in (1, "columns"):
        labels = [label for each in arguments[0] for label in (each.labels if isinstance(each, Frame) else [None])]
        return Frame(columns_in(arguments[0]), labels)
    return called(name, arguments, options)


class _SideBySide:
    def __getitem__(self, things: Any) -> Matrix:
        return Matrix(columns_in(things if isinstance(things, tuple) else [things]))


class _MakesFrames(type):
    def __instancecheck__(cls, thing: Any) -> bool:
        return isinstance(thing, Frame | pd.DataFrame)

    def __call__(cls, data: Any = None, index: Any = None, columns: Any = None, **_: Any) -> Frame:
        if isinstance(data, Mapping | None):
            data = Frame(columns_in(data.values()), data).copy() if data else Frame([], [])
        if isinstance(data, Frame):
            return data if columns is None else data[list(columns)]
        if not isinstance(data, Symbol):
            raise Doubt("makes a frame of values of its own")
        parts = columns_in([data])
        return Frame(parts, range(len(parts)) if columns is None else columns)


class _DataFrame(metaclass=_MakesFrames):
    """Stands for the class pandas.DataFrame."""
