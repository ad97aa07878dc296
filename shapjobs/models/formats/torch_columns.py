"""Reads the front of a PyTorch graph, in which each number is still made from one input column, as an embedding is."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shapjobs.models.structure.inputs import Inputs

_TRIED_ROWS = 3
# These only move numbers about, so they do the same to the numbers' sources.
_MOVES = {
    *("select", "slice", "narrow", "index", "index_select", "split", "split_with_sizes", "chunk", "unbind", "getitem"),
    *("cat", "concat", "concatenate", "stack", "hstack", "column_stack", "permute", "transpose", "t", "expand"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"),
}
_KEEP_PLACES = {"to", "_to_copy", "type_as", "clone", "detach", "alias", "dropout", "batch_norm"}
_ADD_AN_AXIS = {"embedding", "one_hot"}


class _Mixes(Exception):
    """A number is made from several columns, or in a way that is not known."""


def front_of(graph: Any, last: Any, inputs: Inputs) -> Inputs | None:
    """Return the node's tensor as a table with a line for each row, or None unless each column reads one input."""
    nodes = _leading_to(graph, last)
    dtype = next(node for node in graph.graph.nodes if node.op == "placeholder").meta["val"].dtype
    features = len(inputs.reads)
    try:
        values = _run(graph, nodes, torch.zeros(_TRIED_ROWS, features, dtype=dtype))
        sources = _sources(nodes, values).reshape(_TRIED_ROWS, -1).numpy()
    except (_Mixes, RuntimeError, IndexError):
        return None
    row, feature = np.divmod(sources, features)
    if (row != np.arange(_TRIED_ROWS)[:, None]).any() or (feature != feature[0]).any():
        return None

    def make(matrix: np.ndarray) -> np.ndarray:
        rows = np.resize(matrix, (max(len(matrix), 2), features))  # a `squeeze` would lose the axis of a lone row
        table = _run(graph, nodes, torch.from_numpy(rows).to(dtype))[last]
        return table.reshape(len(rows), -1).double().numpy()[: len(matrix)]

    return inputs.then(make, feature[0])


def operation_of(node: Any) -> str:
    """Return the name of a node's operation, whether or not it works in place."""
    if hasattr(node.target, "_schema"):
        return node.target._schema.name.removeprefix("aten::").rstrip("_")
    return "getitem" if node.target is operator.getitem else ""


def _leading_to(graph: Any, last: Any) -> list[Any]:
    """List the nodes that this one is computed from, in order, and then itself."""
    needed = {last}
    for node in reversed(graph.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.graph.nodes if node in needed]


def _run(graph: Any, nodes: list[Any], rows: Any) -> dict[Any, Any]:
    values: dict[Any, Any] = {}
    with torch.no_grad():
        for node in nodes:
            if node.op == "placeholder":
                values[node] = rows
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(graph)
            else:
                values[node] = _call(node, values.__getitem__)
    return values


def _call(node: Any, argument_for: Callable[[Any], Any]) -> Any:
    if node.op != "call_function":
        raise _Mixes
    arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), argument_for)
    return node.target(*arguments, **options)


def _sources(nodes: list[Any], values: dict[Any, Any]) -> Any:
    """Return, for each number of the last node, the place in the input of the one number that it is made from."""
    sources: dict[Any, Any] = {}
    for node in nodes:
        given = [operand for operand in node.all_input_nodes if operand in sources]
        name = operation_of(node)
        if node.op == "placeholder":
            sources[node] = torch.arange(values[node].numel()).reshape(values[node].shape)
        elif not given or name == "sym_size":
            continue
        elif name in _MOVES:
            moved = node.args[0] if isinstance(node.args[0], list | tuple) else node.args[:1]
            if set(given) != set(moved) or node.args[0] in _flat(node.args[1:]):  # an index must not come from a row
                raise _Mixes
            sources[node] = _call(node, lambda operand: sources.get(operand, values[operand]))
        else:
            sources[node] = _computed(node, [sources[operand] for operand in given], values[node])
    if not torch.is_tensor(sources.get(nodes[-1])):
        raise _Mixes
    return sources[nodes[-1]]


def _flat(arguments: Any) -> list[Any]:
    nodes: list[Any] = []
    torch.fx.node.map_arg(arguments, nodes.append)
    return nodes


def _computed(node: Any, operands: list[Any], value: Any) -> Any:
    """Return the sources of a node that computes new numbers from operands with these sources."""
    name = operation_of(node)
    if name in _ADD_AN_AXIS and len(operands) == 1 and operands[0].shape == value.shape[:-1]:
        candidates = operands[0][None, ..., None]
    elif name == "linear" and len(operands) == 1 and operands[0].shape[:-1] == value.shape[:-1]:
        candidates = operands[0].movedim(-1, 0)[..., None]
    elif name in _KEEP_PLACES or torch.Tag.pointwise in getattr(node.target, "tags", ()):
        candidates = torch.stack(torch.broadcast_tensors(*operands))
    else:
        raise _Mixes
    if (candidates != candidates[0]).any():
        raise _Mixes
    return candidates[0].expand(value.shape).contiguous()
