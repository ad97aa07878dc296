"""An ONNX graph, run by onnxruntime. Its tree ensembles are read; any other graph is sampled."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused, ModelRaised, NotReady, gist, is_outage
from shapjobs.filesystem.location import Location
from shapjobs.models.base import Examples, Model, Rows, Saved, feature_names, note, output_names
from shapjobs.models.booster import try_loading
from shapjobs.models.frames import FrameModel
from shapjobs.models.onnx.graph import Graph, GraphInput, inlined
from shapjobs.models.onnx.outputs import Output, chosen_output
from shapjobs.models.onnx.tracing import Tracer
from shapjobs.models.reading.functions import Link
from shapjobs.models.reading.inputs import Inputs
from shapjobs.models.reading.scores import Score


def load(file: Saved, spec: ModelSpec, examples: Examples) -> Model:
    graph = Graph.parse(file.content)
    try_loading("onnx", file.content, file.frozen)
    return OnnxModel(graph, spec)


def with_weights(content: bytes, folder: Location) -> bytes:
    """One file with all the weights that the graph keeps in others."""
    try:
        return inlined(content, folder)
    except (OSError, ValueError) as error:
        refusal = NotReady if is_outage(error) else JobRefused
        raise refusal(
            f"{folder}: cannot read the weights that the graph keeps in another file: {gist(error)}"
        ) from None


def adopt(model: Any, spec: ModelSpec, examples: Examples) -> Model:
    return OnnxModel(Graph(model), spec.model_copy(update={"format": "onnx"}))


class OnnxModel(FrameModel):
    library = "onnxruntime"
    has_cover = False

    def __init__(self, graph: Graph, spec: ModelSpec) -> None:
        if spec.iterations or spec.missing is not None:
            raise JobRefused("model.iterations and model.missing are not for ONNX graphs. Remove them.")
        tensor = chosen_output(graph, spec.graph_output)
        super().__init__(spec, _features(graph.inputs, spec), [])
        widths = [each.width or len(self.features) for each in graph.inputs]
        self._graph, self._output = graph, Output.of(graph, tensor, widths, bool(spec.graph_output))
        self._input_of = np.repeat(np.arange(len(widths)), widths)
        self.holds_gil, self._answered = any(each.dtype == object for each in graph.inputs), False
        self.has_probability = self._output.is_probability
        self.has_response = self.has_probability or not self._output.classes
        self.link = self._output.link or (None if self.has_probability else Link())
        self.raw_scale = "probability" if self.link is None else "raw"
        if self._output.classes:
            self.classes = list(map(str, self._output.classes))
            self._name_outputs(len(self._output.classes))

    def score_frame(self, frame: pd.DataFrame, linked: bool) -> Any:
        ask = self._ask_for_output if linked or not self._output.link else self._ask_for_margins
        scores = np.reshape(ask(self._feeds(frame)), (len(frame), -1))
        if not self._answered:
            self._name_outputs(scores.shape[1])
        self._answered = True
        if self.has_probability and (linked or not self._output.link) and (np.abs(scores - 0.5) > 0.501).any():
            raise JobRefused(
                f"the graph's output {self._output.tensor!r} seemed to be a probability, but is not within 0 and 1. "
                "Export the graph without its labels."
            )
        return scores[:, self._output.second_class] if self._is_binary(scores.shape[1]) else scores

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame:
        """A graph takes codes, so the job's order of categories counts, and not that of the user's frame."""
        listed = dict.fromkeys(self.spec.levels, object)
        return super().as_given(table, rows, None if own is None else own.astype(listed))

    @cached_property
    def _ask_for_output(self) -> Any:
        return self._graph.runner(self._output.tensor)

    @cached_property
    def _ask_for_margins(self) -> Any:
        return self._graph.runner(self._output.margins, untransformed=True)

    def describe(self, linked: bool) -> list[Score]:
        feeds = Inputs.of_features(lambda rows: self._feeds(self.frame(rows)), len(self.features))
        raw = not linked and self._output.link is not None
        scores = Tracer(self._graph, feeds, self._input_of).scores(
            self._output.margins if raw else self._output.tensor, raw
        )
        self._name_outputs(len(scores))
        return [scores[self._output.second_class or 0]] if self._is_binary(len(scores)) else scores

    def _is_binary(self, columns: int) -> bool:
        return columns == 2 and self._output.second_class is not None

    def _name_outputs(self, count: int) -> None:
        classes = self._output.classes if len(self._output.classes) == count else range(count)
        self.outputs = output_names([] if self._is_binary(count) else classes)

    def _feeds(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        feeds = {}
        for number, given in enumerate(self._graph.inputs):
            names = [self.features[i] for i in np.flatnonzero(self._input_of == number)]
            tensor = np.empty((len(frame), len(names)), given.dtype)
            for place, name in enumerate(names):
                tensor[:, place] = self._column(frame[name], name, given)
            feeds[given.name] = tensor[:, 0] if given.rank == 1 else tensor
        return feeds

    def _column(self, column: pd.Series, name: str, given: GraphInput) -> np.ndarray:
        if given.dtype == object:
            return column.astype(object).map(str).to_numpy(object)
        if name in self.spec.levels:
            if (codes := column.cat.codes.to_numpy()).max(initial=0) >= len(self.spec.levels[name]):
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

    def _screen(self, numbers: np.ndarray, name: str, problems: dict[int, str]) -> None:
        kind = self._graph.inputs[self._input_of[self._places[name]]].dtype
        if kind.kind != "f":
            note(problems, np.isnan(numbers), f"{name!r} is missing, and the graph takes no missing value there")
            note(problems, numbers != np.floor(numbers), f"{name!r} is a fraction, and the graph takes an integer")

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.features)}


def _features(inputs: Sequence[GraphInput], spec: ModelSpec) -> list[str]:
    """Inputs of one column each name their features, though a converter may have had to respell them."""
    names = [each.name for each in inputs] if all(each.width == 1 for each in inputs) else []
    if any(each.width is None for each in inputs):
        if len(inputs) > 1:
            raise JobRefused("one of the graph's inputs does not say how many columns it has.")
        return feature_names(spec, None, None)
    respelt = spec.features and sorted(spec.features) != sorted(names)
    return feature_names(spec, None if respelt else names, sum(each.width or 0 for each in inputs))
