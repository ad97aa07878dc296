"""Reads the nodes of which a dense net is made."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from shapjobs.models.formats.onnx.graph import Graph, attributes
from shapjobs.models.structure.inputs import Unsupported
from shapjobs.models.structure.network import Network

_UNCHANGED = ("Identity", "Dropout", "Flatten")
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_ACTIVATIONS: dict[str, Any] = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid"}


def with_node(graph: Graph, node: onnx.NodeProto, network_of: Callable[[str], Network]) -> Network:
    """Return the net that computes `node`: the net for its input, from `network_of`, with the node's layer added."""
    kind = node.op_type
    constants = [graph.constant(name) for name in node.input if name]
    variable_inputs = [name for name, constant in zip(node.input, constants, strict=False) if constant is None]
    if kind == "Mul" and len(variable_inputs) == 2:
        gate = graph.makers.get(variable_inputs[1])
        if gate and gate.op_type == "Sigmoid" and gate.input[0] == variable_inputs[0]:
            return network_of(variable_inputs[0]).activated("silu")
    if len(variable_inputs) == 1 and (constants[0] is None or kind in ("Add", "Mul")):
        params = [np.asarray(operand, np.float64) for operand in constants if operand is not None]
        try:
            return _with_step(network_of(variable_inputs[0]), kind, params, attributes(node))
        except (ValueError, IndexError):  # its shapes are not those of a dense layer
            pass
    raise _unread(kind)


def _with_step(network: Network, kind: str, params: list[np.ndarray], attrs: dict[str, Any]) -> Network:
    """Append the operator `kind` to the net. `params` holds the node's constant inputs, in order."""
    if kind in _UNCHANGED or (kind == "Cast" and attrs["to"] in _FLOATS):
        return network
    if kind in _ACTIVATIONS:
        return network.activated(_ACTIVATIONS[kind])
    if kind == "LeakyRelu":
        return network.activated("leaky_relu", attrs.get("alpha", 0.01))
    if kind == "Elu":
        return network.activated("elu", attrs.get("alpha", 1.0))
    if kind == "Gelu":
        return network.activated("gelu_tanh" if attrs.get("approximate") == "tanh" else "gelu")
    if kind in ("MatMul", "Gemm") and not attrs.get("transA"):
        weights = (params[0].T if attrs.get("transB") else params[0]).reshape(network.outputs, -1)
        bias = params[1].ravel() * attrs.get("beta", 1) if len(params) > 1 else 0
        return network.linear(weights * attrs.get("alpha", 1), bias)
    if kind in ("Add", "Sub"):
        return network.scaled(1, params[0].ravel() * (1 if kind == "Add" else -1))
    if kind in ("Mul", "Div"):
        return network.scaled(params[0].ravel() ** (1 if kind == "Mul" else -1))
    if kind == "Scaler":
        return network.scaled(1, -np.array(attrs["offset"])).scaled(np.array(attrs["scale"]))
    if kind == "BatchNormalization":
        return network.normalised(params[2], params[3] + attrs.get("epsilon", 1e-5)).scaled(params[0], params[1])
    raise _unread(kind)


def _unread(kind: str) -> Unsupported:
    return Unsupported(f"its graph has a {kind}, which is not read")
