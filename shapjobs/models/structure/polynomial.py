"""Defines a table whose columns are polynomials, of degree 1 or 2, in the columns of earlier tables.

A linear model over such a table, as after PCA or polynomial features, is folded into weights for the earlier columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from shapjobs.models.structure.inputs import Inputs, Unsupported, dense, side_by_side
from shapjobs.models.structure.scores import Quadratic, Score, Terms, outputs_of, total

MOST_FACTORS = 2000  # the most columns whose products may be taken


@dataclass(frozen=True, eq=False)
class Products:
    """Represents a table whose column i is the product of the columns `first[i]` and `second[i]` of a linear one."""

    factors: "Polynomial"
    first: np.ndarray
    second: np.ndarray

    def weighed(self, weights: np.ndarray) -> list[Score]:
        """Describe weighted sums of the products, each as a quadratic form, linear terms and a constant."""
        inputs, matrix, bias = self.factors.as_linear()
        if max(matrix.shape) > MOST_FACTORS:
            raise Unsupported(f"it takes products of more than {MOST_FACTORS:,} columns")
        by_pair = np.zeros((weights.shape[1], len(bias), len(bias)))
        by_pair[:, self.first, self.second] = weights.T / 2
        by_pair = by_pair + by_pair.transpose(0, 2, 1)
        squares = outputs_of(Quadratic(matrix @ by_pair @ matrix.T, inputs), len(by_pair))
        slopes = outputs_of(Terms(2 * matrix @ (by_pair @ bias).T, inputs), len(by_pair))
        constants = by_pair @ bias @ bias
        return [square + slope + constant for square, slope, constant in zip(squares, slopes, constants, strict=True)]


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Represents a table that is its blocks side by side, times `matrix`, plus `bias`."""

    blocks: tuple[Inputs | Products, ...]
    matrix: Any  # a CSR matrix
    bias: np.ndarray

    @classmethod
    def of(cls, block: Inputs | Products) -> "Polynomial":
        if isinstance(block, Inputs) and isinstance(block.polynomial, Polynomial):
            return block.polynomial
        return cls((block,), sparse.identity(_width(block), format="csr"), np.zeros(_width(block)))

    @classmethod
    def beside(cls, parts: Sequence["Polynomial"]) -> "Polynomial":
        blocks = tuple(block for part in parts for block in part.blocks)
        matrix = sparse.block_diag([part.matrix for part in parts], format="csr")
        return cls(blocks, matrix, np.concatenate([part.bias for part in parts]))

    @property
    def is_linear(self) -> bool:
        return all(isinstance(block, Inputs) for block in self.blocks)

    def then(self, matrix: Any, bias: np.ndarray | float = 0.0) -> "Polynomial":
        """Return the table after a linear step, whose sparse matrix has the shape (columns in, columns out)."""
        return replace(self, matrix=(self.matrix @ matrix).tocsr(), bias=matrix.T @ self.bias + bias)

    def pick(self, columns: np.ndarray) -> "Polynomial":
        return replace(self, matrix=self.matrix[:, columns], bias=self.bias[columns])

    def products(self, first: np.ndarray, second: np.ndarray) -> "Polynomial":
        """Return the table of the products of pairs of columns. The column -1 stands for the number 1."""
        matrix = sparse.hstack([self.matrix, sparse.csr_matrix((self.matrix.shape[0], 1))], format="csr")
        return Polynomial.of(Products(Polynomial(self.blocks, matrix, np.r_[self.bias, 1]), first, second))

    def as_linear(self) -> tuple[Inputs, np.ndarray, np.ndarray]:
        """Return an earlier table, a matrix and a bias, such that this table is `earlier @ matrix + bias`."""
        tables = [block for block in self.blocks if isinstance(block, Inputs)]
        assert self.is_linear
        return tables[0] if len(tables) == 1 else side_by_side(tables), dense(self.matrix, np.float64), self.bias

    def weighed(self, weights: np.ndarray) -> list[Score]:
        """Describe the weighted sums of the columns, for weights of shape (columns, outputs)."""
        ends = np.cumsum([_width(block) for block in self.blocks])
        by_block = [
            block.weighed(block_weights)
            if isinstance(block, Products)
            else outputs_of(Terms(block_weights, block), block_weights.shape[1])
            for block, block_weights in zip(self.blocks, np.split(self.matrix @ weights, ends[:-1]), strict=True)
        ]
        return [total(scores) + constant for *scores, constant in zip(*by_block, self.bias @ weights, strict=True)]


def _width(block: Inputs | Products) -> int:
    return len(block.first) if isinstance(block, Products) else len(block.reads)
