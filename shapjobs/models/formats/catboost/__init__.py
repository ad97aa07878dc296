"""Reads CatBoost models, from cbm or JSON.

Start here. `saved` exports a model as JSON, and `trees` and `columns` read that export.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import catboost
import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import FEW_ROWS, value_type
from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, running_model
from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.frames import FrameEncoder
from shapjobs.models.encoding.rows import Problems, Rows, note_problem
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.booster import Booster, boosting_rounds, try_loading, without_byte_order_mark
from shapjobs.models.formats.catboost.columns import TestedColumns
from shapjobs.models.formats.catboost.saved import exported, spelled
from shapjobs.models.formats.catboost.trees import read_forest
from shapjobs.models.formats.frames import FramePredictor
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs
from shapjobs.models.structure.lookups import LookupTrees
from shapjobs.models.structure.scores import Score, outputs_of

_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "MultiLogloss", "MultiCrossEntropy", "Focal")


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    content = without_byte_order_mark(file.content)
    if not content.startswith(b"CBM1"):
        json.loads(content)  # CatBoost itself loads a file that is cut short
    try_loading("catboost", content, file.frozen)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(content)
        model = catboost.CatBoost().load_model(str(path), "cbm" if content.startswith(b"CBM1") else "json")
    return adopt(model, spec, examples)


def adopt(model: Any, spec: ModelSettings, examples: Examples) -> Model:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise JobRefused(
            "it has text or embedding features. Call it from a function, with format: python. Give an embedding one "
            "column for each dimension, and join those in players.groups."
        )
    stored = model.feature_names_
    invented = stored == list(map(str, range(len(stored)))) and not set(stored) <= set(examples.names)
    names = feature_names(spec, None if invented or not all(stored) else stored, len(stored))
    rounds = boosting_rounds(spec, model.tree_count_, best=None, default=model.tree_count_)
    predictor = CatBoostPredictor(model, names, rounds)
    categorical = frozenset(names[index] for index in model.get_cat_feature_indices())
    classes = list(getattr(model, "classes_", []))
    outputs = classes if len(classes) == predictor.outputs else range(predictor.outputs)
    return Model(
        spec=spec.model_copy(update={"iterations": rounds or None, "features": names}),
        library="catboost",
        encoder=CatBoostEncoder(spec=spec, features=tuple(names), categorical=categorical),
        predictor=predictor,
        outputs=output_names(outputs),
        classes=class_names(classes or outputs),
        link=predictor.link,
        has_probability=predictor.classifies,
    )


def _loss_of(info: dict[str, Any]) -> str:
    """Return the name of the model's loss. A sum of models keeps it outside `params`."""
    loss = info.get("params", {}).get("loss_function") or info.get("loss_function") or {}
    return (json.loads(loss) if isinstance(loss, str) and loss.startswith("{") else loss).get("type", "")


def _default_prediction_type(loss: str) -> str:
    """Return the prediction type, such as "Exponent", that CatBoostRegressor uses for this loss."""
    return catboost.CatBoostRegressor(loss_function=loss or None)._get_default_prediction_type()


def wrapper_raw(wrapper: Any, inputs: Any, model: Model | None) -> np.ndarray:
    return catboost.CatBoost.predict(wrapper, inputs, "RawFormulaVal", thread_count=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class CatBoostEncoder(FrameEncoder):
    takes_frames: ClassVar[bool] = False

    def as_user_frame(self, table: pa.Table, rows: Rows, passed: pd.DataFrame | None) -> pd.DataFrame:
        return super().as_user_frame(table, rows, passed=None)  # CatBoost takes no pandas type that Arrow would lose

    def _codec(self, column: pa.ChunkedArray, field: pa.Field) -> ColumnCodec:
        if field.name not in self.categorical:
            return ColumnCodec(pa.float64())
        # CatBoost takes no float categories, so floats here are integers that missing values turned into floats.
        kind = value_type(column.type)
        return ColumnCodec.of_categories(pa.array([], pa.int64() if pa.types.is_floating(kind) else kind))

    def _screen(self, numbers: np.ndarray, name: str, problems: Problems) -> None:
        if name in self.categorical:
            note_problem(
                problems, np.isnan(numbers), name, f"{name!r} is missing, and CatBoost takes no missing category"
            )


class CatBoostPredictor(FramePredictor, Booster):
    def __init__(self, model: Any, features: Sequence[str], rounds: int) -> None:
        self._model = model
        self.features = tuple(features)
        self._rounds = rounds
        self._categorical = model.get_cat_feature_indices()
        saved = exported(model)
        self.outputs = len(saved["scale_and_bias"][1])
        loss = "" if isinstance(model, catboost.CatBoostRanker) else _loss_of(saved["model_info"])  # "" gives no link
        self.classifies = loss.startswith(_CLASSIFYING)
        links = {"MultiClass": Link("softmax"), "Poisson": Link("exp"), "Tweedie": Link("exp")}
        self.link = links.get(loss, Link("sigmoid" if self.classifies else "identity"))
        self._response = "Probability" if self.classifies else _default_prediction_type(loss)
        if self._response != {"identity": "RawFormulaVal", "exp": "Exponent"}.get(self.link.kind, "Probability"):
            self.link = None
        self._columns = TestedColumns(saved, len(features))
        self.forest = read_forest(saved, self._columns, rounds)

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        """Score encoded rows as a matrix, which is far quicker than building a frame.

        The user's own frame, and a large batch with categorical features, are scored as frames.
        """
        if rows.user_frame is not None or (self._categorical and len(rows) > FEW_ROWS):
            return super().score(rows, linked)
        matrix = self.tree_inputs(rows).astype(object if self._categorical else np.float32, copy=False)
        with running_model():
            for index in self._categorical:
                levels = rows.codecs[index].listed_levels
                matrix[:, index] = [spelled(levels[int(code)]) for code in rows.values[:, index]]
            return self._scores(matrix, linked).reshape(len(rows), self.outputs)

    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        frame.columns = pd.Index(self._model.feature_names_)
        return self._scores(frame, linked)

    def _scores(self, table: Any, linked: bool) -> np.ndarray:
        kind = self._response if linked else "RawFormulaVal"
        scores = catboost.CatBoost.predict(self._model, table, kind, ntree_end=self._rounds, thread_count=1)
        return scores[:, 1] if scores.ndim == 2 and scores.shape[1] > self.outputs else scores

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        with np.errstate(over="ignore"):
            return rows.values.astype(np.float32)

    def margins(self, rows: Inputs) -> list[Score]:
        columns = self._columns
        if not columns.lookups:
            return super().margins(rows)
        numbers = rows.then(columns.numbers, range(len(self.features)))
        return outputs_of(LookupTrees(self.forest, numbers, columns.lookups, columns.domains()), self.outputs)
