"""Defines a dense net, as a part of a margin."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from shapjobs.models.structure.inputs import Inputs

Activation = Literal["identity", "relu", "leaky_relu", "elu", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh"]


class Layer(NamedTuple):
    weights: np.ndarray  # (inputs, units)
    bias: np.ndarray
    activation: Activation = "identity"
    slope: float = 0.0  # leaky_relu's slope below 0, or elu's alpha

    def after(self, weights: np.ndarray, bias: np.ndarray) -> "Layer":
        """Return this layer with a preceding linear step folded into it."""
        return self._replace(weights=weights @ self.weights, bias=bias @ self.weights + self.bias)


@dataclass(frozen=True, eq=False)
class Network:
    layers: tuple[Layer, ...]
    inputs: Inputs

    @classmethod
    def over(cls, inputs: Inputs) -> "Network":
        """Begin a net. It has no layer yet, apart from any linear steps that made its inputs."""
        if inputs.polynomial and inputs.polynomial.is_linear:
            earlier, weights, bias = inputs.polynomial.as_linear()
            return cls((Layer(weights, bias),), earlier)
        return cls((), inputs)

    @property
    def outputs(self) -> int:
        return len(self.layers[-1].bias) if self.layers else len(self.inputs.reads)

    def linear(self, weights: np.ndarray, bias: np.ndarray | float = 0.0) -> "Network":
        """Return the net with a linear step added, whose `weights` are (inputs, units)."""
        layer = Layer(np.asarray(weights, np.float64), np.zeros(weights.shape[1]) + bias)
        if self.layers and self.layers[-1].activation == "identity":
            return replace(self, layers=(*self.layers[:-1], layer.after(*self.layers[-1][:2])))
        return replace(self, layers=(*self.layers, layer))

    def scaled(self, factors: np.ndarray | float, shifts: np.ndarray | float = 0.0) -> "Network":
        """Return the net with each output scaled and then shifted."""
        return self.linear(np.eye(self.outputs) * factors, shifts)

    def normalised(self, mean: np.ndarray, variance: np.ndarray) -> "Network":
        return self.scaled(variance**-0.5, -mean * variance**-0.5)

    def activated(self, activation: Activation, slope: float = 0.0) -> "Network":
        """Return the net with an activation applied to its outputs. That adds a layer if the last has one already."""
        *earlier, last = (self if self.layers and self.layers[-1].activation == "identity" else self.scaled(1)).layers
        return replace(self, layers=(*earlier, last._replace(activation=activation, slope=slope)))
