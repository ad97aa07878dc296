"""Reads a PyTorch module, in memory or as `torch.export` saves it.

The module takes one tensor, with a column for each feature.
"""

import io
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, ModelRaised, gist
from shapjobs.models.encoding.frames import FrameEncoder, as_frame
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.python import FunctionPredictor
from shapjobs.models.formats.torch_columns import front_of, operation_of
from shapjobs.models.formats.torch_module import Scoring, own_copy
from shapjobs.models.model import Model, output_names
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.network import Network
from shapjobs.models.structure.scores import Score, net

EXPORT = "torch.export.export(module.eval(), (rows,), dynamic_shapes=({0: torch.export.Dim.AUTO},))"

_RESHAPES = ("squeeze", "flatten", "view", "reshape", "contiguous", "clone", "detach", "alias", "to", "dropout")
_ACTIVATIONS: dict[str, Any] = {"relu": "relu", "tanh": "tanh", "sigmoid": "sigmoid", "silu": "silu"}
_TRAINING_FLAGS = {"dropout": "train", "batch_norm": "training"}  # each operation's argument for training mode
_LINKS = {"sigmoid": Link("sigmoid"), "softmax": Link("softmax"), "exp": Link("exp")}


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    if b"/models/" not in file.content and b"serialized_exported_program" not in file.content:
        raise JobRefused(f"this was not saved by torch.export.save. Export the module with {EXPORT}, and save that.")
    torch.set_num_threads(1)  # workers are the parallelism
    return adopt(torch.export.load(io.BytesIO(file.content)), spec, examples)


def adopt(model: Any, spec: ModelSettings, examples: Examples) -> Model:
    if spec.iterations or spec.missing is not None:
        raise JobRefused("model.iterations and model.missing are not for PyTorch modules. Remove them.")
    graph: Any = None
    if isinstance(model, torch.export.ExportedProgram):
        user_module = graph = model.module()
        example = _check_and_get_input(graph)
        features, dtypes = tuple(feature_names(spec, None, int(example.shape[1]))), [example.dtype]
    else:
        user_module, features = own_copy(model), tuple(feature_names(spec, None, None))
        floats = (weights.dtype for weights in user_module.parameters() if weights.is_floating_point())
        dtypes = [next(floats, torch.float32), torch.int64]  # an embedding takes only int64
    module = Scoring.of(user_module, len(features), dtypes)
    matrix = partial(_matrix, spec)
    function = partial(_predict, module, matrix, spec.output in ("probability", "log_odds"))
    predictor = TorchPredictor(
        function,
        features,
        one_output=spec.output == "log_odds",
        graph=lambda: graph if graph and not module.path else _export_graph(module, len(features)),
        matrix=matrix,
    )
    encoder = FrameEncoder(spec=spec, features=features)
    return Model(
        spec=spec, library="torch", encoder=encoder, predictor=predictor, has_probability=True, task_is_known=False
    )


def _check_and_get_input(graph: Any) -> Any:
    """Return the example tensor of an exported graph's input. Refuse a graph that cannot score batches of rows."""
    nodes = list(graph.graph.nodes)
    inputs = [node.meta["val"] for node in nodes if node.op == "placeholder"]
    if len(inputs) != 1 or getattr(inputs[0], "ndim", 0) != 2:
        raise JobRefused("the module must take one tensor, with a row for each prediction. Wrap it in one that does.")
    if isinstance(inputs[0].shape[0], int):
        raise JobRefused(f"it takes exactly {inputs[0].shape[0]} row(s) at a time. Export it with {EXPORT}.")
    if any(
        operation_of(node) in _TRAINING_FLAGS and _arguments(node)[_TRAINING_FLAGS[operation_of(node)]]
        for node in nodes
    ):
        raise JobRefused(f"it was exported in training mode. Export it with {EXPORT}.")
    return inputs[0]


def _export_graph(module: Scoring, feature_count: int) -> Any:
    try:
        example = (torch.zeros(3, feature_count, dtype=module.input_type),)
        return torch.export.export(module, example, dynamic_shapes=({0: torch.export.Dim.AUTO},)).module()
    except Exception as error:  # it runs the user's code, and has many exceptions of its own
        raise Unsupported(f"torch.export cannot follow it ({gist(error)})") from None


def _matrix(spec: ModelSettings, frame: pd.DataFrame) -> np.ndarray:
    """Turn a frame into the module's input. A category becomes its index in model.categories."""
    columns = []
    for name, column in frame.items():
        if name in spec.levels:
            codes = pd.Index(spec.levels[str(name)]).get_indexer(column.astype(object))
            if ((codes < 0) & column.notna()).any():
                raise ModelRaised(f"{name!r} has a category that model.categories does not list")
            column = pd.Series(np.where(codes < 0, np.nan, codes))
        try:
            columns.append(column.to_numpy(np.float64, na_value=np.nan))
        except (TypeError, ValueError):
            raise JobRefused(
                f"the module takes a number for {name!r}. List its levels, in order, in model.categories."
            ) from None
    return np.column_stack(columns)


def _predict(module: Scoring, matrix: Any, is_probability: bool, frame: pd.DataFrame) -> np.ndarray:
    scores = module.scores(matrix(frame))
    if is_probability and (np.abs(scores - 0.5) > 0.501).any():
        raise JobRefused(
            "model.output needs a probability, and the module's answers are not within 0 and 1. If they are logits, "
            "use output: raw, or end the module in torch.nn.Sigmoid or Softmax."
        )
    return scores


@dataclass(frozen=True, kw_only=True)
class TorchPredictor(FunctionPredictor):
    graph: Callable[[], Any]  # returns the exported graph of ATen operations
    matrix: Callable[[pd.DataFrame], np.ndarray]

    def _call_function(self, frame: pd.DataFrame, rows: Rows) -> Any:
        return self.function(frame)

    def name_outputs(self, count: int) -> tuple[str, ...]:
        return output_names(range(count))

    def describe(self, linked: bool) -> list[Score]:
        graph = self.graph()
        inputs = Inputs.of_features(lambda rows: self.matrix(as_frame(self.features, rows)), len(self.features))
        (last,) = (node for node in graph.graph.nodes if node.op == "output")
        node, kept = _before_indexing(last.all_input_nodes[0])
        link = _LINKS.get(operation_of(node))
        scores = (link or Link()).of(net(_NetworkReader(graph, inputs).network(node.args[0] if link else node)))
        scores = [scores[index] for index in kept]
        return scores[1:] if self.one_output and len(scores) == 2 else scores


def _before_indexing(node: Any) -> tuple[Any, list[int]]:
    """Skip a module's final reshaping and indexing, such as `[:, 0]`.

    Return the node before those steps, and the indices of that node's outputs which they keep.
    """
    name = operation_of(node)
    if name not in (*_RESHAPES, "select", "slice"):
        return node, list(range(math.prod(node.meta["val"].shape[1:])))
    before, kept = _before_indexing(node.args[0])
    if name in _RESHAPES or _arguments(node)["dim"] == 0:
        return before, kept
    indices = torch.tensor(kept).reshape(1, *node.args[0].meta["val"].shape[1:])
    return before, node.target(indices, *node.args[1:], **node.kwargs).ravel().tolist()


class _NetworkReader:
    """Reads a dense net from the nodes of an exported graph."""

    def __init__(self, graph: Any, inputs: Inputs) -> None:
        self._graph = graph
        self._inputs = inputs

    def network(self, node: Any) -> Network:
        """Return the net that computes `node`, by reading layers backwards until each column reads one feature."""
        if node.op == "placeholder":
            return Network.over(self._inputs)
        name = operation_of(node)
        operands: list[Any] = []
        torch.fx.node.map_arg((node.args, node.kwargs), operands.append)  # one that is used twice is listed twice
        variable_operands = [operand for operand in operands if operand.op != "get_attr"]
        if node.op == "call_function" and variable_operands == list(node.args[:1]) and hasattr(node.target, "_schema"):
            arguments = {key: self._constant(value) for key, value in list(_arguments(node).items())[1:]}
            try:
                return _with_step(self.network(variable_operands[0]), name, arguments)
            except (ValueError, IndexError):  # its shapes are not those of a dense layer
                pass
        if front := front_of(self._graph, node, self._inputs):
            return Network.over(front)
        raise Unsupported(f"its module has the step {name or node.name}, which is not read")

    def _constant(self, value: Any) -> Any:
        if getattr(value, "op", None) != "get_attr":
            return value
        return operator.attrgetter(value.target)(self._graph).detach().double().numpy()


def _with_step(network: Network, name: str, arguments: dict[str, Any]) -> Network:
    """Append the operation `name` to the net. Raise ValueError if it is not a supported layer."""
    if name in _RESHAPES and not arguments.get("train"):
        return network
    if name in _ACTIVATIONS:
        return network.activated(_ACTIVATIONS[name])
    if name == "leaky_relu":
        return network.activated("leaky_relu", arguments["negative_slope"])
    if name == "elu":
        return network.activated("elu", arguments["alpha"])
    if name == "gelu":
        return network.activated("gelu_tanh" if arguments["approximate"] == "tanh" else "gelu")
    if name == "linear" and arguments["weight"].shape[1] == network.outputs:
        return network.linear(arguments["weight"].T, 0 if arguments["bias"] is None else arguments["bias"])
    if name in ("add", "sub"):
        return network.scaled(1, np.ravel(arguments["other"]) * arguments["alpha"] * (1 if name == "add" else -1))
    if name in ("mul", "div"):
        return network.scaled(np.ravel(arguments["other"]) ** (1.0 if name == "mul" else -1.0))
    if name == "batch_norm" and not arguments["training"]:
        network = network.normalised(arguments["running_mean"], arguments["running_var"] + arguments["eps"])
        return network if arguments["weight"] is None else network.scaled(arguments["weight"], arguments["bias"])
    raise ValueError(name)


def _arguments(node: Any) -> dict[str, Any]:
    """Return a node's arguments by name, with their defaults."""
    defaults = {argument.name: argument.default_value for argument in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)
