"""Plays the interventional game of a model whose margins are dense nets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapjobs.common.jit import inlined, inner, kernel
from shapjobs.games.fill import Fill
from shapjobs.games.game import RowPairs
from shapjobs.games.interventional import InterventionalGame
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.models.structure.inputs import dense
from shapjobs.models.structure.network import Network
from shapjobs.solvers.nets.layers import TILE, Layers, packed, run_layers, scratch_for
from shapjobs.solvers.trees.simd import count_bits, read, write

KEPT_TERMS = 32_000_000  # the most first-layer terms cached for the background. With more, none is cached


class _Net(NamedTuple):
    part: Network
    mixing: np.ndarray  # (the net's outputs, margins): the weight of each output in each margin
    layers: Layers
    first: np.ndarray  # the first layer's weights, padded as `layers` is

    @classmethod
    def all_of(cls, model: Model) -> list["_Net"]:
        assert model.structure
        return [cls(part, mixing, *packed(part.layers)) for part, mixing in model.structure.margins.networks.items()]

    def columns(self, rows: Rows) -> np.ndarray:
        return np.array(dense(self.part.inputs.table(rows, {}), np.float64), order="C")

    def terms(self, columns: np.ndarray, features: int) -> np.ndarray:
        """Return what each feature adds to the first layer's sums, as (rows, features, units)."""
        return _terms(columns, self.first, self.part.inputs.owners, features)


class NetGame(InterventionalGame):
    strategy = ", scored by shapjobs's own kernel for dense nets"

    def __init__(self, model: Model, fill: Fill) -> None:
        super().__init__(model, fill)
        self._nets = _Net.all_of(model)
        self._columns = [net.columns(self.background) for net in self._nets]
        cells = fill.size * self.players * sum(net.first.shape[1] for net in self._nets)
        pairs = zip(self._nets, self._columns, strict=True)
        self._terms = [net.terms(columns, self.players) for net, columns in pairs] if cells <= KEPT_TERMS else None

    def ready(self, rows: Rows) -> Rows:
        return replace(rows, net_inputs=tuple(net.columns(rows) for net in self._nets))

    def coalition_values(self, rows: Rows, row_pairs: RowPairs, row_pair: np.ndarray, known: np.ndarray) -> np.ndarray:
        assert self.model.structure
        rows = rows if rows.net_inputs else self.ready(rows)
        known = np.ascontiguousarray(known)
        margins = np.zeros((len(known), self.model.structure.margins.count))
        for net_index, net in enumerate(self._nets):
            columns = rows.net_inputs[net_index]
            step = max(KEPT_TERMS // (2 * self.players * net.first.shape[1]), 1)
            whole = self._terms is not None and min(len(columns), len(row_pairs)) <= step
            for part in [slice(None)] if whole else _by_row_pairs(row_pair, step):
                margins[part] += self._outputs(net_index, columns, row_pairs, row_pair[part], known[part]) @ net.mixing
        return _through_head(self.model, margins)

    def _outputs(
        self,
        net_index: int,
        columns: np.ndarray,
        row_pairs: RowPairs,
        row_pair: np.ndarray,
        known: np.ndarray,
    ) -> np.ndarray:
        """Return one net's outputs on these coalitions, as (coalitions, outputs).

        First-layer terms are computed for just the rows that the coalitions use, and the indices are renumbered to
        match.
        """
        net = self._nets[net_index]
        first = row_pair.min()
        used = slice(first, row_pair.max() + 1)
        rows, row = np.unique(row_pairs.row[used], return_inverse=True)
        background_row = row_pairs.background_row[used]
        if self._terms is None:
            background_rows, background_row = np.unique(background_row, return_inverse=True)
            background_terms = net.terms(self._columns[net_index][background_rows], self.players)
        else:
            background_terms = self._terms[net_index]
        terms = net.terms(columns[rows], self.players)
        return _run(net, terms, background_terms, row, background_row.astype(np.int64), row_pair - first, known)


def net_predictions(model: Model, rows: Rows) -> np.ndarray:
    """Predict with our own kernel, so that the caller can check that the net was read correctly."""
    margins = np.zeros(1)
    indices = np.arange(len(rows))
    for net in _Net.all_of(model):
        terms = _terms(net.columns(rows), net.first, 0 * net.part.inputs.owners, 1)
        margins = (
            margins + _run(net, terms, terms, indices, indices, indices, np.ones((len(rows), 1), np.bool_)) @ net.mixing
        )
    return _through_head(model, margins)


def _through_head(model: Model, margins: np.ndarray) -> np.ndarray:
    assert model.structure
    return model.structure.head.exact(margins + model.structure.margins.constants)


def _by_row_pairs(row_pair: np.ndarray, step: int) -> list[np.ndarray]:
    """Group the coalitions, so that each group belongs to at most `step` row pairs."""
    group = row_pair // step
    return [np.flatnonzero(group == group_index) for group_index in np.unique(group)]


def _run(net: _Net, terms: np.ndarray, other_terms: np.ndarray, *coalitions: np.ndarray) -> np.ndarray:
    """Return a net's outputs on some mixtures. `coalitions` is the four arrays that `_score` describes."""
    row, other, row_pair, known = coalitions
    words = np.zeros((len(known), -(-known.shape[1] // 8) * 8), np.uint8)
    words[:, : known.shape[1]] = known
    outputs = np.empty((len(known), net.part.outputs), np.float32)
    _score(net.layers, terms, other_terms, row, other, row_pair, words.view(np.int64), scratch_for(net.layers), outputs)
    return outputs


@kernel
def _terms(columns: np.ndarray, weights: np.ndarray, owners: np.ndarray, features: int) -> np.ndarray:
    """Return (rows, features, units): the first layer's weighted columns, summed by the feature that owns each."""
    terms = np.empty((len(columns), features, weights.shape[1]), np.float32)
    sums = np.empty(terms.shape[1:])
    for row in range(len(columns)):
        sums[:] = 0
        for column in np.flatnonzero(columns[row]):
            value, feature_sums, line = columns[row, column], sums[owners[column]], weights[column]
            for unit in range(len(line)):
                feature_sums[unit] += value * line[unit]
        for feature in range(features):
            for unit in range(weights.shape[1]):
                terms[row, feature, unit] = sums[feature, unit]
    return terms


@kernel
def _score(
    layers: Layers,
    terms: np.ndarray,
    other_terms: np.ndarray,
    row: np.ndarray,
    other: np.ndarray,
    row_pair: np.ndarray,
    known: np.ndarray,
    scratch: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Run the net on each coalition's mixture, and write the results into `outputs`.

    Coalition i belongs to the row pair `row_pair[i]`. For each row pair, `row` indexes `terms` and `other` indexes
    `other_terms`, which are the background's. `known[i]` has a byte for each feature, packed in words, which is 1 if
    the feature comes from the explained row. The first layer's float32 terms are summed in float64, so their order does
    not matter.
    """
    sums = np.empty(terms.shape[2])
    last = np.empty(known.shape[1], np.int64)
    for start in range(0, len(known), TILE):
        stop = min(start + TILE, len(known))
        _first_sums(
            layers.first_bias, terms, other_terms, row, other, row_pair, known, start, stop, last, sums, scratch
        )
        run_layers(layers, scratch, stop - start, outputs[start:stop])


@inner
def _first_sums(
    bias: np.ndarray,
    terms: np.ndarray,
    other_terms: np.ndarray,
    row: np.ndarray,
    other: np.ndarray,
    row_pair: np.ndarray,
    known: np.ndarray,
    start: int,
    stop: int,
    last: np.ndarray,
    sums: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Write the first layer's sums for these coalitions into `tile`, each by updating the previous coalition's."""
    for i in range(start, stop):
        row_terms, background_terms = terms[row[row_pair[i]]], other_terms[other[row_pair[i]]]
        if i == 0 or row_pair[i] != row_pair[i - 1]:
            last.fill(0)
            _start_from(background_terms, bias, sums)
        _switch(known[i], last, row_terms, background_terms, sums)
        for unit in range(len(sums)):
            write(tile, (i - start) * len(sums) + unit, np.float32(sums[unit]))


@inner
def _start_from(terms: np.ndarray, bias: np.ndarray, sums: np.ndarray) -> None:
    """Set `sums` to the first layer's sums for the empty coalition, from the background row's `terms`."""
    for unit in range(len(sums)):
        sums[unit] = bias[unit]
    for feature in range(len(terms)):
        line = terms[feature]
        for unit in range(len(sums)):
            sums[unit] += line[unit]


@inlined
def _switch(
    known: np.ndarray, last: np.ndarray, row_terms: np.ndarray, background_terms: np.ndarray, sums: np.ndarray
) -> None:
    """Exchange the terms of the features that have joined or left since the `last` coalition."""
    for word in range(len(known)):
        changed = known[word] ^ last[word]
        last[word] = known[word]
        while changed:
            lowest = changed & -changed
            changed ^= lowest
            at = (8 * word + (count_bits(lowest - 1) >> 3)) * len(sums)
            sign = 1.0 if known[word] & lowest else -1.0
            for unit in range(len(sums)):
                sums[unit] += sign * (
                    np.float64(read(row_terms, at + unit)) - np.float64(read(background_terms, at + unit))
                )
