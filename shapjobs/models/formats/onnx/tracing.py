"""Follows a graph from its features to its tree ensembles or its dense net, and from those to its output."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx

from shapjobs.models.formats.onnx.ensembles import ensemble_scores, post_transform
from shapjobs.models.formats.onnx.graph import ENSEMBLES, Graph, attributes
from shapjobs.models.formats.onnx.layers import with_node
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.network import Network
from shapjobs.models.structure.scores import Score, net

_SAME_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_ELEMENTWISE = {"Identity", "Cast", "Scaler", "Imputer", "Binarizer", "LabelEncoder", "CategoryMapper", "Clip"}
_ELEMENTWISE |= {"Abs", "Exp", "Log", "Neg", "Sqrt", "IsNaN", "Add", "Sub", "Mul", "Div", "Pow", "Where"}
_LINKS = {"": Link(), "Sigmoid": Link("sigmoid"), "Softmax": Link("softmax"), "Exp": Link("exp")}


class Tracer:
    """Describes a graph's tensors as scores, from its output back to its features."""

    def __init__(self, graph: Graph, feeds: Inputs, input_of: np.ndarray) -> None:
        self._graph = graph
        self._feeds = feeds
        self._scores: dict[tuple[str, bool], list[Score]] = {}
        # By tensor, its owners: an array shaped like one row of it, with the feature that each value is made from.
        self._owners = {
            graph_input.name: np.flatnonzero(input_of == index).reshape((1, -1) if graph_input.rank == 2 else (1,))
            for index, graph_input in enumerate(graph.inputs)
        }

    def scores(self, tensor: str, untransformed: bool = False) -> list[Score]:
        """Describe a tensor, with one score for each of its columns."""
        if (tensor, untransformed) not in self._scores:
            self._scores[tensor, untransformed] = self._scores_of(tensor, untransformed)
        return self._scores[tensor, untransformed]

    def _scores_of(self, tensor: str, untransformed: bool) -> list[Score]:
        node = self._graph.makers.get(tensor)
        if node is None:
            raise Unsupported("its graph has no tree ensemble there")
        if node.op_type in ENSEMBLES:
            return _apply_link(
                "" if untransformed else post_transform(node), ensemble_scores(node, self._inputs(node.input[0]))
            )
        if node.op_type in _SAME_VALUES or (node.op_type == "Cast" and _casts_to_float(node)):
            return self.scores(node.input[0])
        if node.op_type in _LINKS:
            return _apply_link(node.op_type, self.scores(node.input[0]))
        if node.op_type == "Concat" and attributes(node)["axis"] in (1, -1):
            return [score for name in node.input for score in self.scores(name)]
        if node.op_type == "Sub":
            return [first - second for first, second in np.broadcast(*map(self._operand, node.input))]
        if node.op_type in ("Add", "Sum"):
            return list(map(_total, zip(*np.broadcast_arrays(*map(self._operand, node.input)), strict=True)))
        if node.op_type in ("Mul", "Div") and (factors := self._graph.constant(node.input[1])) is not None:
            factors = factors.ravel().astype(float) ** (1 if node.op_type == "Mul" else -1)
            return [score * factor for score, factor in np.broadcast(self._operand(node.input[0]), factors)]
        return net(self._network(tensor))

    def _network(self, tensor: str) -> Network:
        """Read the net that makes a tensor. It begins at the last tensor whose columns each come from one feature."""
        with suppress(Unsupported):
            return Network.over(self._inputs(tensor))
        return with_node(self._graph, self._graph.makers[tensor], self._network)

    def _inputs(self, tensor: str) -> Inputs:
        """Describe a tensor as a table whose columns each read one feature, or raise Unsupported."""
        owners = self._owners_of(tensor).ravel()
        return self._feeds.then(partial(_as_rows, self._graph.runner(tensor)), owners)

    def _operand(self, tensor: str) -> np.ndarray:
        constant = self._graph.constant(tensor)
        return np.array(self.scores(tensor) if constant is None else [Score({}, float(x)) for x in constant.ravel()])

    def _owners_of(self, tensor: str) -> np.ndarray:
        if tensor not in self._owners:
            node = self._graph.makers[tensor]
            try:
                self._owners[tensor] = self._trace_owners(node)
            except (ValueError, IndexError, TypeError, KeyError):
                raise Unsupported(f"its graph has a {node.op_type} that is not read") from None
            if self._owners[tensor].shape[:1] != (1,):
                raise Unsupported(f"its graph has a {node.op_type} that mixes rows")
        return self._owners[tensor]

    def _trace_owners(self, node: onnx.NodeProto) -> np.ndarray:
        """Return the owners of a node's output, from the owners of its inputs.

        Raise Unsupported if it mixes features.
        """
        constants = [self._graph.constant(name) for name in node.input if name]
        operand_owners = [self._owners_of(name) for name in node.input if name and self._graph.constant(name) is None]
        kind = node.op_type
        attrs = attributes(node)
        first = operand_owners[0]
        if kind == "Concat" and len(operand_owners) == len(constants):
            return np.concatenate(operand_owners, attrs["axis"])
        if kind in _ELEMENTWISE and all(np.array_equal(operand, first) for operand in operand_owners):
            shapes = (operand.shape for operand in constants if operand is not None)
            return np.broadcast_to(first, np.broadcast_shapes(first.shape, *shapes))
        if kind == "OneHotEncoder":
            return np.repeat(first[..., None], len(attrs.get("cats_strings") or attrs["cats_int64s"]), axis=-1)
        if kind == "Flatten" and attrs.get("axis", 1) == 1:
            return first.reshape(1, -1)
        if len(constants) == 2 and (argument := constants[1]) is not None:
            if kind == "Reshape":
                return first.reshape([size or first.shape[axis] for axis, size in enumerate(argument)])
            if kind == "ArrayFeatureExtractor":
                return first.take(argument.ravel(), -1)
            if kind == "Gather" and attrs.get("axis", 0) != 0:
                return first.take(argument, attrs["axis"])
        raise Unsupported(f"a {kind} in its graph mixes features before the trees")


def _apply_link(kind: str, scores: list[Score]) -> list[Score]:
    if kind not in _LINKS:
        raise Unsupported(f"its trees end in {kind}, which is not read")
    return _LINKS[kind].of(scores)


def _total(scores: Sequence[Score]) -> Score:
    return sum(scores[1:], scores[0])


def _casts_to_float(node: onnx.NodeProto) -> bool:
    return attributes(node)["to"] in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def _as_rows(run: Callable[[Any], np.ndarray], feeds: dict[str, np.ndarray]) -> np.ndarray:
    return np.reshape(run(feeds), (len(next(iter(feeds.values()))), -1))
