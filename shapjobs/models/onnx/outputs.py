"""Which tensor of a graph is its score, and which is the margin behind that."""

from dataclasses import dataclass
from typing import Any

import onnx

from shapjobs.errors import JobRefused, listed
from shapjobs.models.onnx.ensembles import post_transform
from shapjobs.models.onnx.graph import ENSEMBLES, Graph, attributes
from shapjobs.models.reading.functions import Link

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_LINKS = {"Sigmoid": Link("sigmoid"), "Softmax": Link("softmax"), "Exp": Link("exp")}


@dataclass(frozen=True)
class Output:
    tensor: str
    classes: list[Any]  # where the graph names them
    is_probability: bool
    link: Link | None
    margins: str  # what goes into the link

    @classmethod
    def of(cls, graph: Graph, name: str | None) -> "Output":
        tensor = _chosen(graph, name)
        if (node := graph.makers.get(tensor)) and node.op_type == "ZipMap":  # a dictionary for each row
            tensor, classes = node.input[0], _classes(node)
        else:
            classifiers = (each for each in graph.makers.values() if each.op_type.endswith("Classifier"))
            classes = _classes(last) if (last := next(classifiers, None)) and _has_labels(graph) else []
        last, margins = _last_step(graph, tensor)
        link = None if last == "Softmax" and len(classes) == 2 else _LINKS.get(last)
        is_probability = bool(classes) or last in ("Sigmoid", "Softmax") or (_has_labels(graph) and name is None)
        return cls(tensor, classes, is_probability, link, margins)


def _chosen(graph: Graph, name: str | None) -> str:
    scores = [each.name for each in graph.outputs if _is_score(each)]
    if name in scores or (name is None and len(scores) == 1):
        return name or scores[0]
    if not scores:
        raise JobRefused("the graph gives only labels. Export it with its probabilities.")
    raise JobRefused(f"model.graph_output must say which of the graph's outputs to explain: {listed(scores)}.")


def _is_score(output: onnx.ValueInfoProto) -> bool:
    return output.type.HasField("sequence_type") or output.type.tensor_type.elem_type in _FLOATS


def _has_labels(graph: Graph) -> bool:
    return not all(map(_is_score, graph.outputs))


def _classes(node: onnx.NodeProto) -> list[Any]:
    return next((list(each) for name, each in attributes(node).items() if name.startswith("classlabels") and each), [])


def _last_step(graph: Graph, tensor: str) -> tuple[str, str]:
    """The last one that changes a value, and what it takes."""
    while node := graph.makers.get(tensor):
        if node.op_type in ENSEMBLES:
            return post_transform(node), tensor
        by_one = (
            node.op_type in ("Mul", "Div")
            and (factor := graph.constant(node.input[1])) is not None
            and (factor == 1).all()
        )
        if not (by_one or node.op_type in ("Identity", "Cast", "Reshape", "Flatten", "Squeeze")):
            return node.op_type, node.input[0] if node.input else tensor
        tensor = node.input[0]
    return "", tensor
