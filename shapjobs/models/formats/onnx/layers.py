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
    """Return the net that makes a node's input, with that node added."""
    kind = node.op_type
    constants = [graph.constant(name) for name in node.input if name]
    given = [name for name, constant in zip(node.input, constants, strict=False) if constant is None]
    if kind == "Mul" and len(given) == 2:
        gate = graph.makers.get(given[1])
        if gate and gate.op_type == "Sigmoid" and gate.input[0] == given[0]:
            return network_of(given[0]).activated("silu")
    if len(given) == 1 and (constants[0] is None or kind in ("Add", "Mul")):
        numbers = [np.asarray(operand, np.float64) for operand in constants if operand is not None]
        try:
            return _with_step(network_of(given[0]), kind, numbers, attributes(node))
        except (ValueError, IndexError):  # its shapes are not those of a dense layer
            pass
    raise _unread(kind)


def _with_step(network: Network, kind: str, numbers: list[np.ndarray], keys: dict[str, Any]) -> Network:
    if kind in _UNCHANGED or (kind == "Cast" and keys["to"] in _FLOATS):
        return network
    if kind in _ACTIVATIONS:
        return network.activated(_ACTIVATIONS[kind])
    if kind == "LeakyRelu":
        return network.activated("leaky_relu", keys.get("alpha", 0.01))
    if kind == "Elu":
        return network.activated("elu", keys.get("alpha", 1.0))
    if kind == "Gelu":
        return network.activated("gelu_tanh" if keys.get("approximate") == "tanh" else "gelu")
    if kind in ("MatMul", "Gemm") and not keys.get("transA"):
        weights = (numbers[0].T if keys.get("transB") else numbers[0]).reshape(network.outputs, -1)
        bias = numbers[1].ravel() * keys.get("beta", 1) if len(numbers) > 1 else 0
        return network.linear(weights * keys.get("alpha", 1), bias)
    if kind in ("Add", "Sub"):
        return network.scaled(1, numbers[0].ravel() * (1 if kind == "Add" else -1))
    if kind in ("Mul", "Div"):
        return network.scaled(numbers[0].ravel() ** (1 if kind == "Mul" else -1))
    if kind == "Scaler":
        return network.scaled(1, -np.array(keys["offset"])).scaled(np.array(keys["scale"]))
    if kind == "BatchNormalization":
        return network.normalised(numbers[2], numbers[3] + keys.get("epsilon", 1e-5)).scaled(numbers[0], numbers[1])
    raise _unread(kind)


def _unread(kind: str) -> Unsupported:
    return Unsupported(f"its graph has a {kind}, which is not read")
