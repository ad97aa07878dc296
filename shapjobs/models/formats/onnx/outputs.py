"""Finds which tensor of a graph is its score, and which is the margin behind that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from shapjobs.errors import JobRefused, gist, listed
from shapjobs.models.formats.onnx.ensembles import post_transform
from shapjobs.models.formats.onnx.graph import ENSEMBLES, Graph, GraphInput, attributes
from shapjobs.models.structure.functions import Link

TRIAL_ROWS = 64
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_LINKS = {"Sigmoid": Link("sigmoid"), "Softmax": Link("softmax"), "Exp": Link("exp")}


@dataclass(frozen=True)
class Output:
    """Describes the tensor that holds a graph's scores, and what kind of scores they are."""

    tensor: str
    classes: list[Any]  # where the graph names them
    is_probability: bool
    link: Link | None
    margins: str  # the tensor that goes into the link
    second_class: int | None  # of two columns that mirror each other, the one that rises with the second class

    @classmethod
    def of(cls, graph: Graph, tensor: str, widths: Sequence[int], is_named: bool) -> "Output":
        """Work out what `tensor` holds.

        `widths` has the column count of each graph input, and `is_named` says whether the job chose the tensor.
        """
        node = graph.makers.get(tensor)
        if node and node.op_type == "ZipMap":  # a dictionary for each row
            tensor = node.input[0]
            classes = _classes(node)
        else:
            classifiers = (maker for maker in graph.makers.values() if maker.op_type.endswith("Classifier"))
            classifier = next(classifiers, None)
            classes = _classes(classifier) if classifier and _has_labels(graph) else []
        last, margins = _last_step(graph, tensor)
        link = None if last == "Softmax" and len(classes) == 2 else _LINKS.get(last)
        if last in ("Sigmoid", "Softmax"):
            return cls(tensor, classes, is_probability=True, link=link, margins=margins, second_class=1)
        if not (classes or (_has_labels(graph) and not is_named)):
            return cls(tensor, classes, is_probability=False, link=link, margins=margins, second_class=None)
        is_probability, second_class = _probe_scores(graph, tensor, classes, widths)
        return cls(tensor, classes, is_probability, link, margins, second_class)


def _probe_scores(graph: Graph, tensor: str, classes: list[Any], widths: Sequence[int]) -> tuple[bool, int | None]:
    """Run a classifier on made-up rows. Return whether its scores are probabilities, and `Output.second_class`."""
    label = [declared.name for declared in graph.outputs if not _is_score(declared)][:1]
    try:
        scores, *labels = graph.trial_run([tensor, *label], _made_up_rows(graph.inputs, widths))
    except Exception as error:  # onnxruntime has a type for each status
        raise JobRefused(
            f"the graph fails on trial rows, so it is unknown what its scores are: {gist(error)}. Export it without "
            "its labels."
        ) from None
    scores = np.reshape(scores, (TRIAL_ROWS, -1))
    finite = np.isfinite(scores).all(axis=1)
    scores, totals = scores[finite], scores[finite].sum(axis=1)
    if scores.shape[1] > 1 and np.allclose(totals, 1, atol=1e-3) and (np.abs(scores - 0.5) <= 0.501).all():
        return True, 1
    if scores.shape[1] != 2 or not any(np.allclose(totals, total, atol=1e-3) for total in (0, 1)):
        return False, None
    if not labels:
        return False, 1
    is_second = np.ravel(labels[0])[finite] == (classes[1] if len(classes) == 2 else 1)
    agrees = np.sign(scores[:, 1] - scores[:, 0]) * np.where(is_second, 1, -1)
    return False, int(agrees.sum() >= 0)


def _made_up_rows(inputs: Sequence[GraphInput], widths: Sequence[int]) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    feeds = {}
    for graph_input, width in zip(inputs, widths, strict=True):
        shape = (TRIAL_ROWS, width)[: graph_input.rank]
        numbers = np.abs(random.normal(size=shape)) if graph_input.dtype.kind == "f" else np.zeros(shape)
        feeds[graph_input.name] = (
            np.full(shape, "", object) if graph_input.dtype == object else numbers.astype(graph_input.dtype)
        )
    return feeds


def chosen_output(graph: Graph, name: str | None) -> str:
    scores = [declared.name for declared in graph.outputs if _is_score(declared)]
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
    return next(
        (list(labels) for name, labels in attributes(node).items() if name.startswith("classlabels") and labels), []
    )


def _last_step(graph: Graph, tensor: str) -> tuple[str, str]:
    """Return the last operator that changes a tensor's values, and the tensor that this operator takes.

    For a tree ensemble, return its `post_transform` and the ensemble's own output.
    """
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
