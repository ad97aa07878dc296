"""Defines games that are made from another game: by groups of players, along links, or with an offset."""

import numpy as np

from shapjobs.common.jit import kernel
from shapjobs.games.game import Game, RowPairs, Wrapper, coalition_values_in_steps
from shapjobs.games.rng import random_bits
from shapjobs.models.encoding.rows import Rows

BASE_CELLS = 1_000_000


class GroupedGame(Wrapper):
    """Wraps any game so that each group of its players acts as one player."""

    def __init__(self, game: Game, group_of: np.ndarray) -> None:
        super().__init__(game)
        self._group_of = group_of
        self._order = np.argsort(group_of, kind="stable")
        self._starts = np.flatnonzero(np.diff(group_of[self._order], prepend=-1))
        self.players = len(self._starts)
        self.columns = game.columns[self._order[self._starts]]
        self.relevant = self._any_member(game.relevant)

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        return self.inner.coalition_values(rows, row_pairs, row_pair, known.take(self._group_of, axis=1))

    def active(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        return self._any_member(self.inner.active(rows, row_pairs))

    def unmatched(self, rows: Rows, known: np.ndarray) -> np.ndarray | None:
        return self.inner.unmatched(rows, known.take(self._group_of, axis=1))

    def _any_member(self, flags: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(flags.take(self._order, axis=-1), self._starts, axis=-1)


class LinkedGame(Wrapper):
    """Wraps any game so that a coalition gains only what its connected parts gain.

    Its Shapley value is the Myerson value: see Myerson, Graphs and Cooperation in Games (1977). Every player is
    relevant, since one that the model never reads can still connect two that it does.
    """

    def __init__(self, game: Game, links: list[tuple[int, int]]) -> None:
        super().__init__(game)
        self.relevant = np.ones(self.players, np.bool_)
        ends = np.array(sorted([*links, *(link[::-1] for link in links)]))
        self._first = np.searchsorted(ends[:, 0], np.arange(self.players + 1))  # where each player's neighbours start
        self._neighbours = ends[:, 1].copy()

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Add up the gains of each coalition's connected parts. A part that recurs in a row pair is played once."""
        labels, coalition, label, identity = _find_connected_parts(self._first, self._neighbours, row_pair, known)
        _, distinct, distinct_of_part = np.unique(identity, return_index=True, return_inverse=True)
        # Put the distinct parts back in the order in which they first occur.
        distinct, distinct_of_part = np.sort(distinct), np.argsort(distinct).argsort()[distinct_of_part]
        parts = labels[coalition[distinct]] == label[distinct, None]
        part_row_pair = row_pair[coalition[distinct]]
        empty = self.empties(rows, row_pairs)
        gains = coalition_values_in_steps(self.inner, rows, row_pairs, part_row_pair, parts) - empty[part_row_pair]
        totals = [np.bincount(coalition, output[distinct_of_part], len(row_pair)) for output in gains.T]
        return empty[row_pair] + np.transpose(totals)


@kernel
def _find_connected_parts(
    first: np.ndarray, neighbours: np.ndarray, row_pair: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Find the connected parts of each coalition. Player p's neighbours start at `neighbours[first[p]]`.

    Return (coalitions, players) labels, each the lowest player of the part or -1 for an absent player. Then return for
    each part its coalition, its label, and a 64-bit hash of its players and row pair.
    """
    labels = np.full(known.shape, -1, np.int32)
    pending = np.empty(known.shape[1], np.int64)
    count = 0
    coalition = np.empty(known.size, np.int64)
    label = np.empty(known.size, np.int32)
    identity = np.empty(known.size, np.uint64)
    for i in range(len(known)):
        key = random_bits(np.uint64(0), row_pair[i])
        for start in range(known.shape[1]):
            if not known[i, start] or labels[i, start] >= 0:
                continue
            coalition[count] = i
            label[count] = start
            identity[count] = 0
            labels[i, start] = start
            pending[0] = start
            waiting = 1
            while waiting:
                waiting -= 1
                player = pending[waiting]
                identity[count] ^= random_bits(key, player)
                for other in neighbours[first[player] : first[player + 1]]:
                    if known[i, other] and labels[i, other] < 0:
                        labels[i, other] = start
                        pending[waiting] = other
                        waiting = waiting + 1
            count += 1
    return labels, coalition[:count], label[:count], identity[:count]


class OffsetGame(Wrapper):
    """Wraps any game so that each row's own offset goes inside the model's link.

    The inner game is played at an offset of 0. A background row takes the offset of the explained row.
    """

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        coalition_values = self.inner.coalition_values(rows, row_pairs, row_pair, known)
        if rows.offset is None:
            return coalition_values
        coalition_values = self.model.scale.shifted(coalition_values, rows.offset[row_pairs.row[row_pair]])
        nobody = ~known.any(axis=1)
        if nobody.any():
            coalition_values[nobody] = self.empties(rows, row_pairs.take(row_pair[nobody]))
        return coalition_values

    def active(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        return self.inner.active(rows, row_pairs)

    def empties(self, rows: Rows, row_pairs: RowPairs) -> np.ndarray:
        if len(self.empty) < self.fill.size:  # The game has one empty value for the whole background.
            present, row = np.unique(row_pairs.row, return_inverse=True)
            return self.bases(rows.take(present))[row]
        empty = self.empty[row_pairs.background_row]
        return empty if rows.offset is None else self.model.scale.shifted(empty, rows.offset[row_pairs.row])

    def bases(self, rows: Rows) -> np.ndarray:
        if rows.offset is None:
            return self.inner.bases(rows)
        scale = self.model.scale
        if scale.offset_link == "exp":  # it scales each prediction, and so their mean
            return scale.shifted(self.base, rows.offset)
        step = max(BASE_CELLS // self.fill.predictions.size, 1)
        predictions = self.fill.predictions
        offsets = (rows.offset[i : i + step, None] for i in range(0, len(rows), step))
        return np.concatenate([scale.shifted(predictions, offset).mean(axis=1) for offset in offsets])
