"""Defines trees whose columns are looked up by several features at once, as CatBoost's category statistics are."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.inputs import Inputs

if TYPE_CHECKING:
    import pandas as pd

FEW_KEYS = 256  # a search finds so many before the hash table of pandas has started


class KeyPart(NamedTuple):
    """Holds what one feature adds to a key: `factor` times its number, or times 1 where it passes a test."""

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
    values: np.ndarray  # one for each key, and a last one for any other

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
            places = stored.searchsorted(keys)
            return self.values[np.where(stored.take(places, mode="clip") == keys, places, -1)]
        return self.values[self.keys.get_indexer(keys.ravel())].reshape(keys.shape)

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """Look the column up for (rows, features) of numbers."""
        return self.at(reduce(np.add, (part.of(numbers[:, part.feature]) for part in self.parts)))


class Domain(NamedTuple):
    """Says what a model can tell apart in a feature: the spans between some borders, or some levels and the rest."""

    marks: np.ndarray  # sorted
    are_levels: bool

    @property
    def examples(self) -> np.ndarray:
        """Return one number for each code."""
        return np.append(self.marks, 2.0**40 if self.are_levels else np.inf)

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        codes = self.marks.searchsorted(numbers)
        return np.where(self.examples[codes] == numbers, codes, len(self.marks)) if self.are_levels else codes


@dataclass(frozen=True, eq=False)
class LookupTrees:
    """Represents a part that sums such trees. Its inputs are one float64 for each feature, and none is missing."""

    forest: Forest
    inputs: Inputs
    lookups: dict[int, Lookup]  # by the forest's column. Any other column is the feature of that number
    domains: dict[int, Domain]  # of each feature whose domain is known

    @property
    def outputs(self) -> int:
        return len(self.forest.bias)

    @property
    def joint(self) -> np.ndarray:
        """Mark each of the forest's columns that reads several features."""
        return np.array([len(self.features_of(column)) > 1 for column in range(len(self.forest.owner))])

    def tested_by(self, forest: Forest) -> Inputs:
        """Return the table that some of these trees test."""
        return self.inputs.then(partial(columns_of, lookups=self.lookups, wanted=forest.tested), forest.owner)

    def features_of(self, column: int) -> list[int]:
        return self.lookups[column].features if column in self.lookups else [column]


def columns_of(numbers: np.ndarray, lookups: dict[int, Lookup], wanted: np.ndarray) -> np.ndarray:
    """Return (rows, a forest's columns) as float32. Those that `wanted` does not mark are 0."""
    columns = np.zeros((len(wanted), len(numbers)), np.float32)
    for column in np.flatnonzero(wanted).tolist():
        columns[column] = lookups[column].of(numbers) if column in lookups else numbers[:, column]
    return columns.T
