"""Decides who plays: each feature by itself, or in a group; and who may cooperate with whom."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from shapjobs.config.settings import PlayersSpec
from shapjobs.errors import JobRefused, listed, refuse_unknown, suggest


@dataclass(frozen=True)
class Players:
    """Lists the features and groups that get attributions."""

    members: dict[str, list[str]]  # the features of each. A group stands where its first feature does in the model
    of: np.ndarray  # (features,): whose each one is
    links: list[tuple[int, int]] | None  # None where all may cooperate

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.members)

    def __len__(self) -> int:
        return len(self.members)


def players_of(spec: PlayersSpec, features: Sequence[str]) -> Players:
    owner: dict[str, str] = {}
    refuse_unknown(chain(*spec.groups.values()), features, "players.groups: the model has no feature")
    for group, names in spec.groups.items():
        for name in names:
            if owner.setdefault(name, group) != group:
                raise JobRefused(f"players.groups: {name!r} is in both {owner[name]!r} and {group!r}.")
    clashes = sorted((set(features) - owner.keys()) & spec.groups.keys())
    if clashes:
        raise JobRefused(f"players.groups: {clashes[0]!r} is also the name of a feature. Rename the group.")
    members: dict[str, list[str]] = {}
    for name in features:
        members.setdefault(owner.get(name, name), []).append(name)
    number = {name: i for i, name in enumerate(members)}
    of = np.array([number[owner.get(name, name)] for name in features])
    return Players(members, of, None if spec.links is None else _links(spec.links, number, owner))


def _links(named: list[tuple[str, str]], number: dict[str, int], owner: dict[str, str]) -> list[tuple[int, int]] | None:
    from scipy.cluster.hierarchy import DisjointSet

    parts = DisjointSet(number)
    for first, second in named:
        for name in sorted({first, second} - number.keys()):
            hint = f" It is in the group {owner[name]!r}." if name in owner else suggest(name, number)
            raise JobRefused(f"players.links: there is no feature or group {name!r}.{hint}")
        if first == second:
            raise JobRefused(f"players.links: {first!r} is linked to itself.")
        parts.merge(first, second)
    if parts.n_subsets > 1:
        shown = "; ".join(listed(sorted(part, key=number.__getitem__)) for part in parts.subsets()[:12])
        raise JobRefused(
            f"players.links leaves {parts.n_subsets} separate parts, so the values would not add up to the "
            f"prediction. Link them: {shown}."
        )
    links = sorted({(min(number[a], number[b]), max(number[a], number[b])) for a, b in named})
    return None if len(links) == len(number) * (len(number) - 1) // 2 else links


def causal_order(order: Sequence[Sequence[str]], players: Players) -> list[list[str]]:
    """Return the features of each step of a causal order. A group's name stands for its features."""
    steps = [sorted(feature for name in step for feature in players.members.get(name, [name])) for step in order]
    counts = Counter(name for step in steps for name in step)
    features = [name for members in players.members.values() for name in members]
    refuse_unknown(counts, features, "fill.order: the model has no feature")
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise JobRefused(f"fill.order repeats {listed(repeated)}. Give each feature one place.")
    omitted = [name for name in features if name not in counts]
    if omitted:
        raise JobRefused(f"fill.order omits {listed(omitted)}. Give each feature one place.")
    return steps
