"""Provides stand-ins for columns, frames and matrices, which hold no values and record what each result is made from.

The result of any operation reads all the features that its operands read. Code that needs an actual value, as an
`if` does, raises `Untraceable`. So a trace holds for all rows, and not just for some that were tried.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

ROWS = 7  # the row count that a symbol reports

_BY_COLUMN = {"astype", "fillna", "replace", "clip", "round", "abs", "isna", "notna", "isnull", "notnull", "where"}
_BY_COLUMN |= {"mask", "add", "sub", "mul", "div", "pow", "nan_to_num", "copy", "infer_objects", "convert_dtypes"}
_OVER_COLUMNS = {"sum", "mean", "median", "max", "min", "amax", "amin", "std", "var", "prod", "any", "all", "count"}
_OVER_COLUMNS |= {"nansum", "nanmean", "nanmax", "nanmin", "norm"}
_IN_PLACE = {"update", "fill", "put", "putmask", "place", "copyto", "itemset", "put_along_axis"}
_ALL = slice(None)
_loops = threading.local()  # its `columns` are those that the traced code is looping over


class Untraceable(BaseException):
    """Signals that the traced code does something that cannot be followed.

    The message is a verb phrase, such as "picks some of the rows". This is a BaseException so that the code's own
    `except Exception` cannot catch it.
    """


class Symbol(NDArrayOperatorsMixin):
    """Stands for some of the rows' values, and refuses to show them."""

    __pandas_priority__ = 10_000  # so that pandas' own operators leave the work to it

    def _wants_values(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable("looks at the values of a column, or hands them to other code")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __iter__ = __contains__ = _wants_values
    __hash__ = __str__ = __format__ = _wants_values

    def __len__(self) -> int:
        return ROWS

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout > 1:
            return called(ufunc.__name__, operands, options)
        result = elementwise(operands, options)
        if out is None:
            return result
        if not isinstance(out[0], Symbol):
            raise Untraceable("writes into an array of its own")
        for target, column in zip(columns_in([out[0]]), columns_in([result]), strict=True):
            target.reads |= column.reads
        return out[0]

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, options: Any) -> Any:
        return called(function.__name__, arguments, options)


class Column(Symbol):
    """Stands for a column, or for any attribute, method or result of one.

    `reads` is the set of features that it is made from. Views of a column share that set, so a write reaches them all.
    """

    shape = (ROWS,)

    def __init__(self, reads: set[int], attribute: str = "") -> None:
        self.reads = reads
        self._attribute = attribute

    def __getattr__(self, name: str) -> "Column":
        if name.startswith("_"):
            raise AttributeError(name)
        return Column(self.reads, name)

    def __call__(self, *arguments: Any, **options: Any) -> "Column":
        others = reads_in([arguments, options])
        if options.get("inplace") or self._attribute in _IN_PLACE:
            self.reads |= others
        if "out" in options:
            raise Untraceable("writes into another array")
        may_be_view = not others and self._attribute != "copy"
        return Column(self.reads if may_be_view else self.reads | others)

    def __iter__(self) -> Any:
        """Yield a symbol for each row, which reads every column that is being looped over.

        An `is None` test cannot be intercepted, so a loop may choose among those columns unseen.
        """
        open_columns = vars(_loops).setdefault("columns", {})
        open_columns[id(token := object())] = self
        try:
            for _ in range(ROWS):
                yield Column(reads_in(list(open_columns.values())))
        finally:
            del open_columns[id(token)]

    def __getitem__(self, key: Any) -> "Column":
        return self(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.reads |= reads_in([key, value])


class SymbolTable(Symbol):
    """Stands for several columns side by side."""

    ndim = 2

    def __init__(self, parts: Iterable[Column], labels: Iterable[Any] | None = None) -> None:
        vars(self).update(parts=list(parts), labels=None if labels is None else list(labels))

    parts: list[Column]
    labels: list[Any] | None

    @property
    def shape(self) -> tuple[int, int]:
        return ROWS, len(self.parts)

    def __getattr__(self, name: str) -> Any:
        if name in _BY_COLUMN | _OVER_COLUMNS:
            return lambda *arguments, **options: called(name, (self, *arguments), options)
        if name.startswith("_") or (self.labels is None and not hasattr(np.ndarray, name)):
            raise AttributeError(name)
        if self.labels and name in self.labels and not hasattr(pd.DataFrame, name):
            return self.parts[self.labels.index(name)]
        raise Untraceable(f"uses {name} of a whole table")

    def __getitem__(self, key: Any) -> Any:
        """Pick columns by position, as in a matrix."""
        rows, chosen = _rows_and_columns(key)
        if rows is not _ALL:
            raise Untraceable("picks some of the rows")
        indices = np.arange(len(self.parts))[chosen]
        if indices.ndim == 0:
            return self.parts[indices]
        labels = self.labels and [self.labels[index] for index in indices]
        return table_of([self.parts[index] for index in indices], labels)

    def __setitem__(self, key: Any, value: Any) -> None:
        rows, chosen = _rows_and_columns(key)
        targets = SymbolTable.__getitem__(self, (_ALL, chosen))
        for target, column in zip(
            columns_in([targets]), columns_in([elementwise([targets, rows, value])]), strict=True
        ):
            target.reads |= column.reads


class Matrix(SymbolTable):
    """Stands for a NumPy array of two dimensions."""


class Frame(SymbolTable):
    """Stands for a pandas DataFrame."""

    labels: list[Any]
    index = pd.RangeIndex(ROWS)

    @property
    def columns(self) -> pd.Index:
        return pd.Index(self.labels)

    @property
    def values(self) -> Matrix:
        return Matrix(self.parts)

    @property
    def iloc(self) -> SymbolTable:
        return SymbolTable(self.parts, self.labels)

    @property
    def loc(self) -> "_ByLabel":
        return _ByLabel(self)

    def __iter__(self) -> Any:
        return iter(list(self.labels))

    def __contains__(self, name: Any) -> bool:  # type: ignore[override]
        return name in self.labels

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Symbol | slice):
            raise Untraceable("picks some of the rows")
        return self.iloc[:, self.places(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        names = list(key) if pd.api.types.is_list_like(key) else [key]
        new_columns = (
            columns_in([value]) if isinstance(value, SymbolTable) else [Column(reads_in([value])) for _ in names]
        )
        for name, column in zip(names, new_columns, strict=True):
            if name not in self.labels:
                self.insert(len(self.labels), name, 0)
            self.parts[self.labels.index(name)] = Column(set(column.reads))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "columns":
            self.labels[:] = value
        elif name in self.labels:
            self[name] = value

    def __delitem__(self, name: Any) -> None:
        self.pop(name)

    def places(self, key: Any) -> Any:
        """Return the position of a label, or the positions of several labels."""
        return pd.Series(range(len(self.labels)), self.labels).loc[key]

    def to_numpy(self, *_: Any, **__: Any) -> Matrix:
        return self.values

    def insert(self, loc: int, column: Any, value: Any) -> None:
        self.parts.insert(loc, Column(reads_in([value])))
        self.labels.insert(loc, column)

    def pop(self, name: Any) -> Column:
        index = self.labels.index(name)
        del self.labels[index]
        return self.parts.pop(index)

    def assign(self, **values: Any) -> "Frame":
        result = self.copy()
        for name, value in values.items():
            result[name] = value(result) if callable(value) and not isinstance(value, Symbol) else value
        return result

    def pipe(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    def apply(self, func: Callable[..., Any], axis: Any = 0) -> Any:
        if axis in (1, "columns"):
            return Column(reads_in([func(self)]))  # a row is used as a frame is
        return Frame([Column(reads_in([func(column)])) for column in self.parts], self.labels)

    def drop(self, *arguments: Any, inplace: bool = False, **options: Any) -> "Frame":
        kept = pd.DataFrame(columns=self.labels).drop(*arguments, **options).columns
        return self._changed(self[kept], inplace)

    def rename(self, *arguments: Any, inplace: bool = False, **options: Any) -> "Frame":
        labels = pd.DataFrame(columns=self.labels).rename(*arguments, **options).columns
        return self._changed(Frame(self.parts, labels), inplace)

    def _changed(self, result: "Frame", inplace: bool) -> "Frame":
        if inplace:
            vars(self).update(vars(result))
        return result


class _ByLabel:
    """Stands for a frame's `loc`."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __getitem__(self, key: Any) -> Any:
        rows, names = _rows_and_columns(key)
        chosen = self._frame.iloc[:, self._frame.places(names)]
        return chosen if rows is _ALL else elementwise([chosen, rows])

    def __setitem__(self, key: Any, value: Any) -> None:
        rows, names = _rows_and_columns(key)
        if isinstance(names, str) and names not in self._frame:
            self._frame[names] = 0
        self._frame.iloc[rows, self._frame.places(names)] = value


def _rows_and_columns(key: Any) -> tuple[Any, Any]:
    """Split an index into its row and column parts. A full slice of rows is returned as `_ALL` itself."""
    rows, columns = key if isinstance(key, tuple) else (key, _ALL)
    return _ALL if isinstance(rows, slice) and rows == _ALL else rows, columns


def table_of(parts: Iterable[Column], labels: Sequence[Any] | None) -> SymbolTable:
    return Matrix(parts) if labels is None else Frame(parts, labels)


def columns_in(things: Iterable[Any]) -> list[Column]:
    """Flatten some tables and columns into one list of columns.

    Anything else becomes one column, which reads what the symbols in it read.
    """
    columns = []
    for thing in things:
        if isinstance(thing, SymbolTable):
            columns += thing.parts
        else:
            columns.append(thing if isinstance(thing, Column) else Column(reads_in(thing)))
    return columns


def symbols_in(thing: Any) -> list[Symbol]:
    """Find the symbols in something: in lists, in mappings, and in the variables that a function has captured."""
    if isinstance(thing, Symbol):
        return [thing]
    if isinstance(thing, Mapping):
        thing = list(thing.values())
    elif getattr(thing, "__closure__", None):
        thing = [cell.cell_contents for cell in thing.__closure__ if isinstance(cell.cell_contents, Symbol)]
    return [symbol for item in thing for symbol in symbols_in(item)] if isinstance(thing, list | tuple) else []


def reads_in(thing: Any) -> set[int]:
    return {feature for column in columns_in(symbols_in(thing)) for feature in column.reads}


def elementwise(operands: Sequence[Any], options: Mapping[str, Any] | None = None) -> Symbol:
    """Return the symbol for an elementwise operation.

    Its column i reads column i of each table among the operands, and all that the other operands and options read.
    """
    tables = [operand for operand in operands if isinstance(operand, SymbolTable)]
    others = reads_in([[operand for operand in operands if not isinstance(operand, SymbolTable)], options])
    if any(callable(operand) and not isinstance(operand, Symbol | type) for operand in operands) and tables:
        raise Untraceable("passes a function to a whole table")
    if not tables:
        return Column(others)
    labels = [table.labels for table in tables if table.labels is not None]
    if any(names != labels[0] for names in labels):
        raise Untraceable("combines frames whose columns differ")
    width = max(len(table.parts) for table in tables)
    reads = (others.union(*(table.parts[i % len(table.parts)].reads for table in tables)) for i in range(width))
    return table_of(map(Column, reads), next(iter(labels), None))


def called(name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Return the symbol for a call of the NumPy or pandas function, or table method, `name`. Or raise Untraceable."""
    axis = options.get("axis", arguments[1] if len(arguments) > 1 and isinstance(arguments[1], int) else 0)
    across = axis in (1, -1, "columns")
    if name in _IN_PLACE or "out" in options:
        raise Untraceable(f"writes into an array with {name}")
    if name in ("column_stack", "hstack") or (name in ("concatenate", "stack") and across):
        return Matrix(columns_in(arguments[0]))
    if not any(isinstance(symbol, SymbolTable) for symbol in symbols_in([arguments, options])):
        return Column(reads_in([arguments, options]))
    if name in _OVER_COLUMNS and across:
        return Column(reads_in([arguments, options]))
    if name not in _BY_COLUMN:
        raise Untraceable(f"uses {name} on a whole table")
    result = elementwise(arguments, options)
    if options.get("inplace") or (name == "nan_to_num" and not options.get("copy", True)):
        SymbolTable.__setitem__(arguments[0], _ALL, result)
    return result
