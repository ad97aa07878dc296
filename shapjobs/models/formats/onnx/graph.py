"""Reads an ONNX graph: its inputs, the node that makes each tensor, and a way to compute any tensor."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.external_data_helper import _get_all_tensors

from shapjobs.errors import JobRefused
from shapjobs.storage.location import Location

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this on import
import onnxruntime

ENSEMBLES = ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble")
_ONLY_FATAL = 4  # a log level of onnxruntime


class GraphInput(NamedTuple):
    name: str
    dtype: np.dtype
    rank: int
    width: int | None  # the number of columns, if the graph declares it


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        graph = model.graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in graph.initializer):
            raise JobRefused("its weights are in another file. Load them with it, or pass the graph's path.")
        self.makers = {name: node for node in graph.node for name in node.output}
        self.inputs = [_input(declared) for declared in graph.input if declared.name not in self._constants]
        self.outputs = list(graph.output)
        if not (self.inputs and self.outputs):
            raise JobRefused("the graph has no input, or no output.")

    @classmethod
    def parse(cls, content: bytes) -> "Graph":
        return cls(onnx.load_model_from_string(content))

    def constant(self, name: str) -> np.ndarray | None:
        if name in self._constants:
            return onnx.numpy_helper.to_array(self._constants[name])
        node = self.makers.get(name)
        if node and node.op_type == "Identity":  # an exporter stores equal weights once
            return self.constant(node.input[0])
        return np.asarray(next(iter(attributes(node).values()))) if node and node.op_type == "Constant" else None

    def runner(self, tensor: str, untransformed: bool = False) -> Callable[[Mapping[str, np.ndarray]], np.ndarray]:
        """Return a function from the graph's inputs to one tensor.

        With `untransformed`, an ensemble that makes this tensor skips its `post_transform`.
        """
        if tensor not in self.makers:
            return lambda feeds: feeds[tensor]
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        needed = self._needed_for(tensor)
        for index in reversed(range(len(nodes := model.graph.node))):
            if needed is not None and needed.isdisjoint(nodes[index].output):
                del nodes[index]
            elif untransformed and tensor in nodes[index].output and nodes[index].op_type in ENSEMBLES:
                nodes[index].attribute.remove(next(a for a in nodes[index].attribute if a.name == "post_transform"))
        del model.graph.output[:]
        model.graph.output.add().name = tensor
        session = _session(model)
        return lambda feeds: session.run([tensor], feeds)[0]

    def trial_run(self, tensors: list[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Compute some tensors for made-up rows. One-hot encoders are set to accept unknown categories for this."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for node in model.graph.node:
            for attribute in node.attribute:
                if (node.op_type, attribute.name) == ("OneHotEncoder", "zeros"):
                    attribute.i = 1
        for name in set(tensors) - {output.name for output in self.outputs}:
            model.graph.output.add().name = name
        return _session(model).run(tensors, feeds)

    def _needed_for(self, tensor: str) -> set[str] | None:
        """Return the tensors that `tensor` is computed from, or None if a branch or a loop may read any tensor."""
        needed = {tensor}
        for node in reversed(self._model.graph.node):
            if not needed.isdisjoint(node.output):
                if any(attribute.HasField("g") for attribute in node.attribute):
                    return None
                needed.update(node.input)
        return needed


def inlined(content: bytes, folder: Location) -> bytes:
    """Return the graph with its external weights, which are read from `folder`, embedded in it."""
    try:
        model = onnx.load_model_from_string(content)
    except Exception:  # loading it says what is wrong
        return content
    external = [tensor for tensor in _get_all_tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]
    files: dict[str, bytes] = {}
    for tensor in external:
        where = {entry.key: entry.value for entry in tensor.external_data}
        name = where.get("location", "")
        start = int(where.get("offset", 0))
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"{name!r} lies outside the graph's folder")
        if name not in files:
            files[name] = (folder / name).read_bytes()
        tensor.raw_data = files[name][start : start + int(where.get("length", len(files[name])))]
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model.SerializeToString() if external else content


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return a node's attributes, with arrays for tensors and text for bytes."""

    def plain(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [text.decode() for text in value]
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    return {a.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(a)) for a in node.attribute}


def _input(info: onnx.ValueInfoProto) -> GraphInput:
    tensor = info.type.tensor_type
    sizes = (
        [dimension.dim_value or None for dimension in tensor.shape.dim] if tensor.HasField("shape") else [None, None]
    )
    if not tensor.elem_type or len(sizes) not in (1, 2):
        raise JobRefused(f"the graph's input {info.name!r} is not a column or a table of rows.")
    if sizes[0]:
        raise JobRefused(f"the graph takes exactly {sizes[0]} row(s) at a time. Export it with a free first axis.")
    return GraphInput(info.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), len(sizes), [*sizes, 1][1])


def _session(model: onnx.ModelProto) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_FATAL  # workers are the parallelism
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
