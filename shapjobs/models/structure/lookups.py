"""Defines trees whose columns are looked up by several features at once, as CatBoost's category statistics are."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.inputs import Inputs

if TYPE_CHECKING:
    import pandas as pd

FEW_KEYS = 256  # Up to this many keys, a binary search is quicker than a call to pandas' hash table.


class KeyPart(NamedTuple):
    """Defines what one feature adds to a key: `factor` times its value, or times a test's outcome of 0 or 1."""

    feature: int
    factor: np.uint64
    above: float | None = None
    equals: int | None = None

    def of(self, numbers: np.ndarray) -> np.ndarray:
        if self.above is not None:
            numbers = numbers > self.above
        elif self.equals is not None:
            numbers = numbers == self.equals
        return numbers.astype(np.int64).view(np.uint64) * self.factor


@dataclass(frozen=True, eq=False)
class Lookup:
    """Represents a column whose values are stored by key. A row's key is the sum of its parts, modulo 2^64."""

    parts: tuple[KeyPart, ...]
    keys: "pd.Index"  # sorted
    values: np.ndarray  # a value for each key, and then the default for unknown keys

    @classmethod
    def of_keys(cls, parts: tuple[KeyPart, ...], keys: np.ndarray, values: np.ndarray) -> "Lookup":
        import pandas as pd

        order = np.argsort(keys)
        index = pd.Index(keys[order])
        index.get_indexer(index[:1])  # pandas builds its hash table on first use, which is not safe under threads
        return cls(parts, index, values[np.append(order, -1)])

    @property
    def features(self) -> list[int]:
        return sorted({part.feature for part in self.parts})

    def key_of(self, feature: int, numbers: np.ndarray) -> np.ndarray:
        """Return what these numbers of one feature add to a key."""
        return reduce(np.add, (part.of(numbers) for part in self.parts if part.feature == feature))

    def at(self, keys: np.ndarray) -> np.ndarray:
        if keys.size <= FEW_KEYS and len(self.keys):
            stored = self.keys.values
            positions = stored.searchsorted(keys)
            return self.values[np.where(stored.take(positions, mode="clip") == keys, positions, -1)]
        return self.values[self.keys.get_indexer(keys.ravel())].reshape(keys.shape)

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """Return the column's value for each row of `numbers`, which is (rows, features)."""
        return self.at(reduce(np.add, (part.of(numbers[:, part.feature]) for part in self.parts)))


class Domain(NamedTuple):
    """Lists what a model can tell apart in a feature: the intervals between borders, or some levels and the rest."""

    marks: np.ndarray  # the borders or the levels, sorted
    are_levels: bool

    @property
    def examples(self) -> np.ndarray:
        """Return a value of the feature for each code. The last is above every border, or is none of the levels."""
        return np.append(self.marks, 2.0**40 if self.are_levels else np.inf)

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        codes = self.marks.searchsorted(numbers)
        return np.where(self.examples[codes] == numbers, codes, len(self.marks)) if self.are_levels else codes


@dataclass(frozen=True, eq=False)
class LookupTrees:
    """Represents a part that sums trees over looked-up columns. Its inputs are a float64 a feature, never NaN."""

    forest: Forest
    inputs: Inputs
    lookups: dict[int, Lookup]  # by the forest's column. Any other column is the feature with that index
    domains: dict[int, Domain]  # by feature, where the domain is known

    @property
    def outputs(self) -> int:
        return len(self.forest.bias)

    @property
    def joint(self) -> np.ndarray:
        """Mark each of the forest's columns that reads several features."""
        return np.array([len(self.features_of(column)) > 1 for column in range(len(self.forest.owner))])

    def tested_by(self, forest: Forest) -> Inputs:
        """Return the table of the columns that `forest` tests. It is a subset of this part's trees."""
        return self.inputs.then(partial(columns_of, lookups=self.lookups, wanted=forest.tested), forest.owner)

    def features_of(self, column: int) -> list[int]:
        return self.lookups[column].features if column in self.lookups else [column]


def columns_of(numbers: np.ndarray, lookups: dict[int, Lookup], wanted: np.ndarray) -> np.ndarray:
    """Compute a forest's columns from (rows, features), as float32. Columns that `wanted` does not mark are 0."""
    columns = np.zeros((len(wanted), len(numbers)), np.float32)
    for column in np.flatnonzero(wanted).tolist():
        columns[column] = lookups[column].of(numbers) if column in lookups else numbers[:, column]
    return columns.T
