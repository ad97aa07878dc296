"""Defines the players, each a feature or a group of features, and the links along which they may cooperate."""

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
    of: np.ndarray  # (features,): the index of each feature's player
    links: list[tuple[int, int]] | None  # pairs of players' indices, or None if all may cooperate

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
    index_of = {name: i for i, name in enumerate(members)}
    of = np.array([index_of[owner.get(name, name)] for name in features])
    return Players(members, of, None if spec.links is None else _links(spec.links, index_of, owner))


def _links(
    named: list[tuple[str, str]], index_of: dict[str, int], owner: dict[str, str]
) -> list[tuple[int, int]] | None:
    """Turn named links into sorted pairs of indices, or None if all pairs are linked. Refuse a disconnected graph."""
    from scipy.cluster.hierarchy import DisjointSet

    parts = DisjointSet(index_of)
    for first, second in named:
        for name in sorted({first, second} - index_of.keys()):
            hint = f" It is in the group {owner[name]!r}." if name in owner else suggest(name, index_of)
            raise JobRefused(f"players.links: there is no feature or group {name!r}.{hint}")
        if first == second:
            raise JobRefused(f"players.links: {first!r} is linked to itself.")
        parts.merge(first, second)
    if parts.n_subsets > 1:
        shown = "; ".join(listed(sorted(part, key=index_of.__getitem__)) for part in parts.subsets()[:12])
        raise JobRefused(
            f"players.links leaves {parts.n_subsets} separate parts, so the values would not add up to the "
            f"prediction. Link them: {shown}."
        )
    links = sorted({(min(index_of[a], index_of[b]), max(index_of[a], index_of[b])) for a, b in named})
    return None if len(links) == len(index_of) * (len(index_of) - 1) // 2 else links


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
