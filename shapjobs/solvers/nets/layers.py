"""Runs a dense net from its first layer's sums on, in float32, for a tile of mixtures that fits in the L1 cache.

Each mixture's sums are made in one order, so its result does not depend on the others in its tile.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from shapjobs.common.jit import fused, inlined
from shapjobs.models.structure.elementwise import exp32
from shapjobs.models.structure.network import Activation, Layer
from shapjobs.solvers.trees.entries import aligned_empty
from shapjobs.solvers.trees.simd import loader, read, splatter, store

TILE = 48  # mixtures
UNITS = 16  # in one vector. For six mixtures, their sums fill twelve of AVX2's sixteen registers

_IDENTITY, _RELU, _LEAKY_RELU, _ELU, _TANH, _SIGMOID, _SILU, _GELU, _GELU_TANH = range(len(get_args(Activation)))
_ZERO, _HALF, _ONE, _TWO = np.array([0, 0.5, 1, 2], np.float32)
_GELU_SLOPE, _GELU_CUBE = np.array([2 * math.sqrt(2 / math.pi), 0.044715], np.float32)
# erfc to 1.5e-7: Abramowitz and Stegun, Handbook of Mathematical Functions, 7.1.26.
_ERFC_SCALE = np.float32(0.3275911 / math.sqrt(2))
_ERFC_SERIES = tuple(np.array([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592], np.float32))

_load, _splat = loader(UNITS), splatter(UNITS)


class Layers(NamedTuple):
    """Holds a net's layers for the kernel. Every width is padded to whole vectors."""

    widths: np.ndarray
    activations: np.ndarray
    slopes: np.ndarray  # each activation's factor below 0, for ReLU, leaky ReLU and ELU
    first_bias: np.ndarray
    weights: np.ndarray  # for each later layer and each vector of its units: the bias, then a line for each input


def packed(layers: Sequence[Layer]) -> tuple[Layers, np.ndarray]:
    """Return the layers laid out for the kernel, and the first layer's weights, which the caller applies."""
    widths = [-(-len(layer.bias) // UNITS) * UNITS for layer in layers]
    padded = []
    for layer, inputs, width in zip(layers, [len(layers[0].weights), *widths], widths, strict=False):
        padded.append(np.zeros((1 + inputs, width)))
        padded[-1][: 1 + len(layer.weights), : len(layer.bias)] = np.vstack([layer.bias, layer.weights])
    later = [matrix.reshape(len(matrix), -1, UNITS).swapaxes(0, 1).ravel() for matrix in padded[1:]]
    weights = aligned_empty((sum(map(len, later)),), np.float32)
    weights[:] = np.concatenate([np.zeros(0), *later])
    activations = np.array([get_args(Activation).index(layer.activation) for layer in layers])
    slopes = np.array([layer.slope for layer in layers], np.float32)
    return Layers(np.array(widths), activations, slopes, padded[0][0].astype(np.float32), weights), padded[0][1:]


def scratch_for(layers: Layers) -> np.ndarray:
    scratch = aligned_empty((2, TILE * int(layers.widths.max())), np.float32)
    scratch[:] = 0
    return scratch


@fused
def run_layers(layers: Layers, scratch: np.ndarray, count: int, outputs: np.ndarray) -> None:
    """Write the outputs of `count` mixtures, whose first layer's sums are in `scratch[0]`."""
    at = 0
    for layer in range(len(layers.widths)):
        width = layers.widths[layer]
        sums = scratch[layer % 2]
        if layer:
            inputs = layers.widths[layer - 1]
            for unit in range(0, width, UNITS):
                for row in range(0, count, 6):
                    sources = scratch[1 - layer % 2, row * inputs :]
                    _multiply_six_rows(sources, inputs, layers.weights[at:], sums[row * width + unit :], width)
                at += (1 + inputs) * UNITS
        _activate(sums[: count * width], layers.activations[layer], layers.slopes[layer])
    for row in range(count):
        for output in range(outputs.shape[1]):
            outputs[row, output] = sums[row * width + output]


@inlined
def _multiply_six_rows(sources: np.ndarray, inputs: int, weights: np.ndarray, sums: np.ndarray, width: int) -> None:
    """Write the sums of one vector of units for six mixtures, whose `inputs` values each are in `sources`."""
    first = second = third = fourth = fifth = sixth = _load(weights, 0)
    for i in range(inputs):
        line = _load(weights, (1 + i) * UNITS)
        first = first + line * _splat(read(sources, i))
        second = second + line * _splat(read(sources, inputs + i))
        third = third + line * _splat(read(sources, 2 * inputs + i))
        fourth = fourth + line * _splat(read(sources, 3 * inputs + i))
        fifth = fifth + line * _splat(read(sources, 4 * inputs + i))
        sixth = sixth + line * _splat(read(sources, 5 * inputs + i))
    for row, row_sums in enumerate((first, second, third, fourth, fifth, sixth)):
        store(sums, row * width, row_sums)


@fused
def _activate(x: np.ndarray, kind: int, slope: np.float32) -> None:
    """Apply an activation in place. Each kind has a loop of its own, so that it is vectorised."""
    if kind in (_RELU, _LEAKY_RELU):
        for i in range(len(x)):
            x[i] = slope * x[i] if x[i] < 0 else x[i]
    elif kind == _ELU:
        for i in range(len(x)):
            below = slope * (exp32(x[i]) - _ONE)
            x[i] = below if x[i] < 0 else x[i]
    elif kind == _TANH:
        for i in range(len(x)):
            x[i] = _ONE - _TWO / (_ONE + exp32(_TWO * x[i]))
    elif kind == _SIGMOID:
        for i in range(len(x)):
            x[i] = _ONE / (_ONE + exp32(-x[i]))
    elif kind == _SILU:
        for i in range(len(x)):
            x[i] /= _ONE + exp32(-x[i])
    elif kind == _GELU_TANH:
        for i in range(len(x)):
            x[i] /= _ONE + exp32(-_GELU_SLOPE * x[i] * (_ONE + _GELU_CUBE * x[i] * x[i]))
    elif kind == _GELU:
        for i in range(len(x)):
            t = _ONE / (_ONE + _ERFC_SCALE * abs(x[i]))
            series = _ZERO
            for coefficient in _ERFC_SERIES:
                series = (series + coefficient) * t
            tail = _HALF * series * exp32(-_HALF * x[i] * x[i])
            x[i] *= tail if x[i] < 0 else _ONE - tail
