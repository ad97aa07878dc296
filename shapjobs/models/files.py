"""Defines what a model is loaded from: its file, and example data.

It also defines the refusals for a file that omits something which the job must then state.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shapjobs.config.model import ModelSettings, ModelSpec
from shapjobs.errors import JobRefused, listed


@dataclass(frozen=True)
class Examples:
    """Gives access to the data's columns, for a model whose file omits its feature names or its categories."""

    names: Sequence[str] = ()
    read: Callable[[str], pa.ChunkedArray] | None = None
    categories: Collection[str] = ()  # the columns that were categories in pandas, which a file may store as plain

    fill_names: Callable[[], Collection[str] | None] = lambda: None  # the columns of the fill's rows, if it has any

    def absent(self, names: Collection[str]) -> set[str]:
        """Return the names that are known to be missing from the input's columns or from the fill's."""
        known = [columns for columns in (self.names, self.fill_names()) if columns] if names else []
        return {name for name in names if any(name not in columns for columns in known)}

    def column(self, name: str) -> pa.ChunkedArray | None:
        return self.read(name) if self.read and name in self.names else None


@dataclass(frozen=True)
class Fetched:
    """Holds a model's files as the one blob that is frozen, and the settings with which to load it."""

    content: bytes
    spec: ModelSpec
    uri: str | None = None  # the model's address in a registry, with any alias resolved
    features: Sequence[str] = ()  # the names from an MLflow signature, for a file that stores none


@dataclass(frozen=True)
class ModelFile:
    """Describes a model's file, and what may be assumed in loading it."""

    content: bytes
    path: str  # where it came from
    frozen: bool  # True if these bytes have been loaded before, and their hash has been checked
    # Not None if the model may use any file in its folder. It maps paths there to frozen sources that override them.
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
