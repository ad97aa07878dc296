"""Runs an ONNX graph with onnxruntime, and reads its tree ensembles and dense nets. Start here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, ModelRaised, NotReady, gist, is_outage
from shapjobs.models.encoding.frames import FrameEncoder, as_frame
from shapjobs.models.encoding.rows import Problems, Rows, note_problem
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.booster import try_loading
from shapjobs.models.formats.frames import FramePredictor
from shapjobs.models.formats.onnx.graph import Graph, GraphInput, inlined
from shapjobs.models.formats.onnx.outputs import Output, chosen_output
from shapjobs.models.formats.onnx.tracing import Tracer
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs
from shapjobs.models.structure.scores import Score
from shapjobs.storage.location import Location


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    graph = Graph.parse(file.content)
    try_loading("onnx", file.content, file.frozen)
    return _model(graph, spec)


def with_onnx_weights(content: bytes, folder: Location) -> bytes:
    """Return the graph as one file, with all the weights that it keeps in others."""
    try:
        return inlined(content, folder)
    except (OSError, ValueError) as error:
        refusal = NotReady if is_outage(error) else JobRefused
        raise refusal(
            f"{folder}: cannot read the weights that the graph keeps in another file: {gist(error)}"
        ) from None


def adopt(model: Any, spec: ModelSettings, examples: Examples) -> Model:
    return _model(Graph(model), spec.model_copy(update={"format": "onnx"}))


def _model(graph: Graph, spec: ModelSettings) -> Model:
    if spec.iterations or spec.missing is not None:
        raise JobRefused("model.iterations and model.missing are not for ONNX graphs. Remove them.")
    predictor = OnnxPredictor(graph, spec)
    output = predictor.output
    dtypes = {
        name: graph.inputs[index].dtype for name, index in zip(predictor.features, predictor.input_of, strict=True)
    }
    link = output.link or (None if output.is_probability else Link())
    return Model(
        spec=spec,
        library="onnxruntime",
        encoder=OnnxEncoder(spec=spec, features=predictor.features, kinds=dtypes),
        predictor=predictor,
        outputs=predictor.name_outputs(len(output.classes)),
        classes=class_names(output.classes),
        link=link,
        raw_scale="probability" if link is None else "raw",
        has_probability=output.is_probability,
        has_response=output.is_probability or not output.classes,
        has_cover=False,
        holds_gil=any(graph_input.dtype == object for graph_input in graph.inputs),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class OnnxEncoder(FrameEncoder):
    kinds: Mapping[str, np.dtype]  # for each feature, the dtype of the graph input that takes it

    def as_user_frame(self, table: pa.Table, rows: Rows, passed: pd.DataFrame | None) -> pd.DataFrame:
        """Return the frame with the job's order of categories, and not the user's, since a graph takes codes."""
        listed = dict.fromkeys(self.spec.levels, object)
        return super().as_user_frame(table, rows, None if passed is None else passed.astype(listed))

    def _screen(self, numbers: np.ndarray, name: str, problems: Problems) -> None:
        if self.kinds[name].kind != "f":
            note_problem(
                problems, np.isnan(numbers), name, f"{name!r} is missing, and the graph takes no missing value there"
            )
            note_problem(
                problems, numbers != np.floor(numbers), name, f"{name!r} is a fraction, and the graph takes an integer"
            )


class OnnxPredictor(FramePredictor):
    def __init__(self, graph: Graph, spec: ModelSettings) -> None:
        tensor = chosen_output(graph, spec.graph_output)
        self._graph = graph
        self._levels = spec.levels
        self.features = tuple(_features(graph.inputs, spec))
        widths = [graph_input.width or len(self.features) for graph_input in graph.inputs]
        self.output = Output.of(graph, tensor, widths, is_named=bool(spec.graph_output))
        self.input_of = np.repeat(np.arange(len(widths)), widths)  # each feature's index in `graph.inputs`

    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        run = self._output_runner if linked or not self.output.link else self._margin_runner
        scores = np.reshape(run(self._feeds(frame)), (len(frame), -1))
        if self.output.is_probability and (linked or not self.output.link) and (np.abs(scores - 0.5) > 0.501).any():
            raise JobRefused(
                f"the graph's output {self.output.tensor!r} seemed to be a probability, but is not within 0 and 1. "
                "Export the graph without its labels."
            )
        return scores[:, self.output.second_class] if self._is_binary(scores.shape[1]) else scores

    @cached_property
    def _output_runner(self) -> Any:
        return self._graph.runner(self.output.tensor)

    @cached_property
    def _margin_runner(self) -> Any:
        return self._graph.runner(self.output.margins, untransformed=True)

    def describe(self, linked: bool) -> list[Score]:
        feeds = Inputs.of_features(lambda rows: self._feeds(as_frame(self.features, rows)), len(self.features))
        raw = not linked and self.output.link is not None
        scores = Tracer(self._graph, feeds, self.input_of).scores(
            self.output.margins if raw else self.output.tensor, untransformed=raw
        )
        return [scores[self.output.second_class or 0]] if self._is_binary(len(scores)) else scores

    def _is_binary(self, columns: int) -> bool:
        return columns == 2 and self.output.second_class is not None

    def name_outputs(self, count: int) -> tuple[str, ...]:
        classes = self.output.classes if len(self.output.classes) == count else range(count)
        return output_names([] if self._is_binary(count) else classes)

    def _feeds(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Convert a frame to the graph's input tensors, by name."""
        feeds = {}
        for input_index, graph_input in enumerate(self._graph.inputs):
            names = [self.features[i] for i in np.flatnonzero(self.input_of == input_index)]
            tensor = np.empty((len(frame), len(names)), graph_input.dtype)
            for position, name in enumerate(names):
                tensor[:, position] = self._column(frame[name], name, graph_input)
            feeds[graph_input.name] = tensor[:, 0] if graph_input.rank == 1 else tensor
        return feeds

    def _column(self, column: pd.Series, name: str, graph_input: GraphInput) -> np.ndarray:
        if graph_input.dtype == object:
            return column.astype(object).map(str).to_numpy(object)
        if name in self._levels:
            codes = column.cat.codes.to_numpy()
            if codes.max(initial=0) >= len(self._levels[name]):
                raise ModelRaised(f"{name!r} has a category that model.categories does not list")
            return np.where(codes < 0, np.nan, codes)
        if not pd.api.types.is_numeric_dtype(column):
            try:
                return column.astype(object).to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError):
                raise JobRefused(
                    f"the graph takes a number for {name!r}. List its levels, in order, in model.categories."
                ) from None
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(np.float64, na_value=np.nan)


def _features(inputs: Sequence[GraphInput], spec: ModelSettings) -> list[str]:
    """Return the features' names. If each input is one column, the inputs' names serve.

    A converter may have respelt those names, so model.features wins where it lists other names.
    """
    names = (
        [graph_input.name for graph_input in inputs] if all(graph_input.width == 1 for graph_input in inputs) else []
    )
    if any(graph_input.width is None for graph_input in inputs):
        if len(inputs) > 1:
            raise JobRefused("one of the graph's inputs does not say how many columns it has.")
        return feature_names(spec, None, None)
    respelt = spec.features and sorted(spec.features) != sorted(names)
    return feature_names(spec, None if respelt else names, sum(graph_input.width or 0 for graph_input in inputs))
