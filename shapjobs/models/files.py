"""Defines what loading a model starts from: its file, and a look at the data.

Also the questions that a file may leave open.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.config.model import ModelSettings, ModelSpec
from shapjobs.errors import JobRefused, listed


@dataclass(frozen=True)
class Examples:
    """Holds a look at the data, for a model whose file leaves a question open."""

    names: Sequence[str] = ()
    read: Callable[[str], pa.ChunkedArray] | None = None
    categories: Collection[str] = ()  # the columns that were categories in pandas, which a file may store as plain

    fill_names: Callable[[], Collection[str] | None] = lambda: None  # the columns of the fill's rows, if it has any

    def absent(self, names: Collection[str]) -> set[str]:
        """Return those of the names that the rows or the fill are known to lack."""
        known = [columns for columns in (self.names, self.fill_names()) if columns] if names else []
        return {name for name in names if any(name not in columns for columns in known)}

    def column(self, name: str) -> pa.ChunkedArray | None:
        return self.read(name) if self.read and name in self.names else None


@dataclass(frozen=True)
class Fetched:
    """Holds all that is frozen of a model, as one file, and how to load that."""

    content: bytes
    spec: ModelSpec
    uri: str | None = None  # in a registry, with its alias resolved
    features: Sequence[str] = ()  # for a file that stores no names


@dataclass(frozen=True)
class ModelFile:
    """Describes a model's file, and what may be assumed in loading it."""

    content: bytes
    path: str  # where it came from
    frozen: bool  # then it has been loaded before, and its hash has been checked
    # Given for a model that may use whatever lies in its own folder. These sources take the place of those there.
    in_place: Mapping[str, bytes] | None = None


class NamelessModel(JobRefused):
    """Neither the model nor the job names the features."""


class UnknownLevels(JobRefused):
    """Neither the model nor the job says which category each code stands for."""

    features: Sequence[str] = ()


class UnknownRounds(JobRefused):
    """Neither the model nor the job says how many of its boosting rounds count."""


class UnknownSentinel(JobRefused):
    """Neither the model nor the job says whether a number in the data meant `missing` in training."""

    evidence = ""


def feature_names(spec: ModelSettings, stored: Sequence[str] | None, count: int | None) -> list[str]:
    """Return the features' names from the model or the job. They never come from the order of the data's columns."""
    if stored and spec.features and list(stored) != spec.features:
        raise JobRefused(f"model.features differs from the names in the model: {listed(stored)}. Remove it.")
    names = list(stored or spec.features or [])
    if not names:
        inputs = f"{count} inputs" if count else "inputs"
        raise NamelessModel(f"the model stores no feature names. List its {inputs}, in order, in model.features.")
    if count is not None and len(names) != count:
        raise JobRefused(f"model.features has {len(names)} names, but the model takes {count} inputs.")
    return names


def with_spaces(stored: Sequence[str], known: Collection[str]) -> list[str]:
    """Spell LightGBM's feature names as the `known` ones do, since it saves a space as an underscore."""
    spelled: dict[str, list[str]] = {}
    for name in known:
        spelled.setdefault(name.replace(" ", "_"), []).append(name)
    for name in stored:
        if len(spelled.get(name, [])) > 1:
            raise JobRefused(f"the feature {name!r} may be {listed(spelled[name])}. List all in model.features.")
    return [spelled.get(name, [name])[0] for name in stored]
