"""Runs a user's own transformer on `symbols`, to learn which of its inputs each of its outputs reads."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from shapjobs.errors import gist
from shapjobs.models.formats.sklearn.steps.fitted import Follow, with_symbols_allowed
from shapjobs.models.formats.sklearn.steps.symbols import (
    ROWS,
    Column,
    Frame,
    Matrix,
    Symbol,
    SymbolTable,
    Untraceable,
    called,
    columns_in,
    elementwise,
    reads_in,
    symbols_in,
    table_of,
)
from shapjobs.models.structure.inputs import Reads

_CHECKS = ("check_array", "validate_data")
_BLANKS = ("zeros", "ones", "empty", "full")


def traced(step: Any, reads: Sequence[Reads], names: Sequence[str] | None, follow: Follow) -> tuple[list[Reads], Any]:
    """Run a step on symbols. Return the features that each output column reads, and the columns' names or None.

    Raise Untraceable if the step cannot be followed.
    """
    table = table_of([Column(set(features)) for features in reads], None if getattr(step, "validate", False) else names)
    try:
        if type(step) is FunctionTransformer:
            options = with_symbols_allowed(step.kw_args or {}, follow)
            result = _with_stand_ins(step.func)(table, **options)
        else:
            result = _copy_for_symbols(step, follow).transform(table)
    except Exception as error:
        raise Untraceable(f"raises {gist(error)}") from None
    if not isinstance(result, Symbol):
        raise Untraceable(f"returns a {type(result).__name__} of its own")
    output_reads = [frozenset(column.reads) for column in columns_in([result])]
    return output_reads, tuple(result.labels) if isinstance(result, Frame) else None


def _copy_for_symbols(step: Any, follow: Follow) -> Any:
    """Return a copy of a step whose methods and fitted attributes accept symbols.

    The user's own step is not touched, since a step may store its input.
    """
    step = copy.copy(step)
    state = with_symbols_allowed(vars(step), follow)
    methods: dict[str, Any] = {}
    for kind in reversed(type(step).__mro__):
        for name, member in vars(kind).items():
            if name == "transform" and isinstance(member, FunctionType):
                member = inspect.unwrap(member)  # scikit-learn wraps it, to put the result in a frame
            if isinstance(member, FunctionType):
                methods[name] = MethodType(_with_stand_ins(member), step)
            elif isinstance(member, staticmethod):
                methods[name] = _with_stand_ins(member.__func__)
            else:
                methods.pop(name, None)
    vars(step).update(methods | state)
    return step


def _with_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    """Copy a function so that NumPy and pandas take symbols in it, and in the other functions of its module."""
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
        elif isinstance(value, FunctionType) and value.__module__ == "sklearn.utils.validation" and name in _CHECKS:
            names[name] = _validation_stand_in
        elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            names[name] = copied(value)
    return copied(function)


def _validation_stand_in(*arguments: Any, **options: Any) -> Matrix:
    """Stand for scikit-learn's checks of a table, which return it as a matrix."""
    (table,) = symbols_in([arguments, options])
    if options.get("skip_check_array"):
        return table  # type: ignore[return-value]
    return Matrix(columns_in([table]))


class _Library:
    """Stands for NumPy or pandas, whose own constructors and functions would ask a symbol for its values."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        special = {"DataFrame": _DataFrame, "ndarray": Matrix, "c_": _SideBySide(), "vectorize": _vectorized}
        if name in special:
            return special[name]
        if not callable(member) or isinstance(member, np.ufunc) or (isinstance(member, type) and self._module is np):
            return member

        def function(*arguments: Any, **options: Any) -> Any:
            if symbols_in([arguments, options]):
                return _call(name, arguments, options)
            made = member(*arguments, **options)
            return _blank(made.shape) if name in _BLANKS and made.shape[:1] == (ROWS,) and made.ndim <= 2 else made

        return function


def _vectorized(function: Callable[..., Any], *settings: Any, **options: Any) -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        if not symbols_in(arguments):
            return np.vectorize(function, *settings, **options)(*arguments)
        return elementwise([*arguments, Column(reads_in(function))])

    return apply


def _blank(shape: tuple[int, ...]) -> Symbol:
    """Return the symbol for a new array, such as `np.zeros`, of ROWS rows. It reads nothing until it is written to."""
    return Matrix(Column(set()) for _ in range(shape[1])) if len(shape) == 2 else Column(set())


def _call(name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    first = arguments[0] if arguments else None
    if name in ("array", "asarray", "asanyarray") and isinstance(first, Symbol):
        return Matrix(first.parts) if isinstance(first, SymbolTable) else first
    if (
        name.removesuffix("_like") in _BLANKS
        and isinstance(first, Column | SymbolTable)
        and not symbols_in([arguments[1:], options])
    ):
        return _blank(first.shape)
    if name == "concat" and options.get("axis") in (1, "columns"):
        labels = [label for part in arguments[0] for label in (part.labels if isinstance(part, Frame) else [None])]
        return Frame(columns_in(arguments[0]), labels)
    return called(name, arguments, options)


class _SideBySide:
    """Stands for `np.c_`."""

    def __getitem__(self, things: Any) -> Matrix:
        return Matrix(columns_in(things if isinstance(things, tuple) else [things]))


class _MakesFrames(type):
    """Lets the stand-in for pandas.DataFrame serve both as a constructor and in `isinstance`."""

    def __instancecheck__(cls, thing: Any) -> bool:
        return isinstance(thing, Frame | pd.DataFrame)

    def __call__(cls, data: Any = None, index: Any = None, columns: Any = None, **_: Any) -> Frame:
        if data is None:
            labels = [] if columns is None else list(columns)
            data = Frame((Column(set()) for _ in labels), labels)
        if isinstance(data, Mapping):
            data = Frame((Column(reads_in([value])) for value in data.values()), data)
        if isinstance(data, Frame):
            return data if columns is None else data[list(columns)]
        if not isinstance(data, Symbol):
            raise Untraceable("makes a frame of values of its own")
        parts = columns_in([data])
        return Frame(parts, range(len(parts)) if columns is None else columns)


class _DataFrame(metaclass=_MakesFrames):
    """Stands for the class pandas.DataFrame."""
