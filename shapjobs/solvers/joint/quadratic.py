"""Explains products of two columns in closed form.

For x'Qx with a symmetric Q, and a background z of mean μ, a column earns (x − μ)·Qx + x·Qμ − mean(z·Qz), elementwise.
That is the Shapley value of each product's game of two players, summed (Shapley, 1953: the value is additive).
"""

import numpy as np

from shapjobs.common.jit import fused
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.structure.inputs import dense
from shapjobs.models.structure.scores import Quadratic
from shapjobs.solvers.mixtures.blocks import Paths

BATCH_CELLS = 2_000_000


class QuadraticSolver:
    strategy = "products of two columns in closed form"

    def __init__(self, part: Quadratic, mixing: np.ndarray, fill: Fill) -> None:
        assert fill.rows is not None
        self._inputs = part.inputs
        self._weights = np.ascontiguousarray(np.tensordot(mixing.T, part.weights, 1))  # (margins, columns, columns)
        self._player = fill.players.of[part.inputs.owners]
        self._players = len(fill.players)
        self._background, self._background_products = self.prepared(fill.rows)
        self._mean = self._background.mean(axis=0)
        self._mean_product = self._background_products.mean(axis=0)
        self._mean_term = (self._background[:, None] * self._background_products).mean(axis=0)
        self.batch_rows = max(BATCH_CELLS // self._mean_term.size, 1)
        self.kept_bytes = self._weights.nbytes + self._background.nbytes + self._background_products.nbytes

    def values(self, rows: Rows) -> np.ndarray:
        columns, products = self.prepared(rows)
        return (columns[:, None] * products).sum(axis=2)

    def prepared(self, rows: Rows) -> list[np.ndarray]:
        """Return the columns x, and Qx for each margin."""
        columns = np.array(dense(self._inputs.table(rows, {}), np.float64), order="C")
        return [columns, _products(columns, self._weights)]

    def attributions(self, prepared: list[np.ndarray]) -> np.ndarray:
        columns, products = prepared
        return _attributions(
            columns, products, self._mean, self._mean_product, self._mean_term, self._player, self._players
        )

    def add_steps(self, prepared: list[np.ndarray], paths: Paths) -> None:
        """Add the part's steps along permutations, for the sampler for heads."""
        columns, products = prepared
        _add_steps(columns, products, self._background, self._background_products, self._weights, self._player, paths)


@fused
def _products(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    products = np.zeros((len(columns), len(weights), columns.shape[1]))
    for row in range(len(columns)):
        for column in np.flatnonzero(columns[row]):  # most are the zeros of a one-hot code
            value = columns[row, column]
            for margin in range(len(weights)):
                product, line = products[row, margin], weights[margin, column]
                for other in range(len(line)):
                    product[other] += value * line[other]
    return products


@fused
def _attributions(
    columns: np.ndarray,
    products: np.ndarray,
    mean: np.ndarray,
    mean_product: np.ndarray,
    mean_term: np.ndarray,
    player: np.ndarray,
    players: int,
) -> np.ndarray:
    attributions = np.zeros((len(columns), len(mean_term), players))
    for row in range(len(columns)):
        for margin in range(len(mean_term)):
            for column in range(len(mean)):
                x = columns[row, column]
                gain = (x - mean[column]) * products[row, margin, column] + x * mean_product[margin, column]
                attributions[row, margin, player[column]] += gain - mean_term[margin, column]
    return attributions


@fused
def _add_steps(
    columns: np.ndarray,
    products: np.ndarray,
    background: np.ndarray,
    background_products: np.ndarray,
    weights: np.ndarray,
    player: np.ndarray,
    paths: Paths,
) -> None:
    """Add the quadratic's step at each time of each permutation and of its reverse.

    A column's move is its value in the explained row less that in the background row. The product of two moves counts
    when the later one is made.
    """
    moved = np.empty(len(player), np.int64)
    moves = np.empty(len(player))
    when = np.empty(len(player), np.int64)
    end_of_time = paths.steps.shape[3] - 1
    for row, block, lane in np.ndindex(paths.picks.shape):
        pick = paths.picks[row, block, lane]
        count = 0
        for column in range(len(player)):
            moved[count] = column
            moves[count] = columns[row, column] - background[pick, column]
            when[count] = paths.times[row, block, player[column], lane]
            if moves[count] != 0:
                count += 1
        for margin in range(len(weights)):
            steps = paths.steps[row, block, margin]
            for i in range(count):
                line = weights[margin, moved[i]]
                cross_terms = 0.0
                for j in range(count):
                    # An earlier move counts twice and a simultaneous one once. A branch here could not be predicted.
                    cross_terms += line[moved[j]] * moves[j] * ((when[j] < when[i]) + (when[j] <= when[i]))
                steps[when[i], 0, lane] += moves[i] * (2 * background_products[pick, margin, moved[i]] + cross_terms)
                steps[end_of_time - when[i], 1, lane] += moves[i] * (2 * products[row, margin, moved[i]] - cross_terms)
