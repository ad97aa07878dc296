"""Reads the front of a PyTorch graph: the first steps, such as embeddings, that do not yet mix features.

An element's source is the flat index, row * features + feature, of the input element that it is computed from.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shapjobs.models.structure.inputs import Inputs

_TRIED_ROWS = 3
# These operations only rearrange elements, so running them on a tensor of sources gives the result's sources.
_MOVES = {
    *("select", "slice", "narrow", "index", "index_select", "split", "split_with_sizes", "chunk", "unbind", "getitem"),
    *("cat", "concat", "concatenate", "stack", "hstack", "column_stack", "permute", "transpose", "t", "expand"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"),
}
_KEEP_POSITIONS = {"to", "_to_copy", "type_as", "clone", "detach", "alias", "dropout", "batch_norm"}
_ADD_AN_AXIS = {"embedding", "one_hot"}


class _Mixes(Exception):
    """Signals that an element is computed from several input elements, or by an unknown operation."""


def front_of(graph: Any, last: Any, inputs: Inputs) -> Inputs | None:
    """Return the tensor of the node `last` as a (rows, columns) table, or None unless each column reads one feature."""
    nodes = _leading_to(graph, last)
    dtype = next(node for node in graph.graph.nodes if node.op == "placeholder").meta["val"].dtype
    features = len(inputs.reads)
    try:
        values = _run(graph, nodes, torch.zeros(_TRIED_ROWS, features, dtype=dtype))
        sources = _trace_sources(nodes, values).reshape(_TRIED_ROWS, -1).numpy()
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
    """List the nodes that `last` is computed from, in the graph's order, and then `last` itself."""
    needed = {last}
    for node in reversed(graph.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.graph.nodes if node in needed]


def _run(graph: Any, nodes: list[Any], rows: Any) -> dict[Any, Any]:
    """Evaluate the nodes on some rows, and return each node's value."""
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


def _trace_sources(nodes: list[Any], values: dict[Any, Any]) -> Any:
    """Return the source of each element of the last node, in that node's shape, or raise _Mixes."""
    sources: dict[Any, Any] = {}
    for node in nodes:
        from_input = [operand for operand in node.all_input_nodes if operand in sources]
        name = operation_of(node)
        if node.op == "placeholder":
            sources[node] = torch.arange(values[node].numel()).reshape(values[node].shape)
        elif not from_input or name == "sym_size":
            continue
        elif name in _MOVES:
            moved = node.args[0] if isinstance(node.args[0], list | tuple) else node.args[:1]
            if set(from_input) != set(moved) or node.args[0] in _nodes_in(
                node.args[1:]
            ):  # an index must not come from a row
                raise _Mixes
            sources[node] = _call(node, lambda operand: sources.get(operand, values[operand]))
        else:
            sources[node] = _sources_of_result(node, [sources[operand] for operand in from_input], values[node])
    if not torch.is_tensor(sources.get(nodes[-1])):
        raise _Mixes
    return sources[nodes[-1]]


def _nodes_in(arguments: Any) -> list[Any]:
    nodes: list[Any] = []
    torch.fx.node.map_arg(arguments, nodes.append)
    return nodes


def _sources_of_result(node: Any, operands: list[Any], value: Any) -> Any:
    """Return the sources of a node that computes new values. `operands` holds the sources of its operands.

    The first axis of `candidates` runs over all the sources that feed one element, and they must agree.
    """
    name = operation_of(node)
    if name in _ADD_AN_AXIS and len(operands) == 1 and operands[0].shape == value.shape[:-1]:
        candidates = operands[0][None, ..., None]
    elif name == "linear" and len(operands) == 1 and operands[0].shape[:-1] == value.shape[:-1]:
        candidates = operands[0].movedim(-1, 0)[..., None]
    elif name in _KEEP_POSITIONS or torch.Tag.pointwise in getattr(node.target, "tags", ()):
        candidates = torch.stack(torch.broadcast_tensors(*operands))
    else:
        raise _Mixes
    if (candidates != candidates[0]).any():
        raise _Mixes
    return candidates[0].expand(value.shape).contiguous()
