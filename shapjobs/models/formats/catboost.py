"""CatBoost models, from cbm or JSON."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import catboost
import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import value_type
from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.frames import FrameEncoder
from shapjobs.models.encoding.rows import Rows, note
from shapjobs.models.files import Examples, ModelFile, feature_names
from shapjobs.models.formats.booster import Booster, boosting_rounds, try_loading, without_byte_order_mark
from shapjobs.models.formats.frames import FramePredictor
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.forest import Forest, Tree, join_trees
from shapjobs.models.structure.functions import Link

Json = dict[str, Any]
Split = tuple[int, float, bool, int]  # column, threshold, whether NaN goes left, and a category's code or -1

_LEAF: Split = (-1, 0.0, False, -1)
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
        raise JobRefused("it has text or embedding features. Call it from a function, with format: python.")
    stored = model.feature_names_
    invented = stored == list(map(str, range(len(stored)))) and not set(stored) <= set(examples.names)
    names = feature_names(spec, None if invented or not all(stored) else stored, len(stored))
    rounds = boosting_rounds(spec, model.tree_count_, None, model.tree_count_)
    predictor = CatBoostPredictor(model, names, rounds)
    categorical = frozenset(names[place] for place in model.get_cat_feature_indices())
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


def wrapper_raw(wrapper: Any, inputs: Any, model: Model | None) -> np.ndarray:
    return catboost.CatBoost.predict(wrapper, inputs, "RawFormulaVal", thread_count=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class CatBoostEncoder(FrameEncoder):
    takes_frames: ClassVar[bool] = False

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame:
        return super().as_given(table, rows, None)  # CatBoost takes no pandas type that Arrow would lose

    def _codec(self, column: pa.ChunkedArray, field: pa.Field) -> ColumnCodec:
        if field.name not in self.categorical:
            return ColumnCodec(pa.float64())
        kind = value_type(column.type)  # CatBoost takes no floats as categories: missing values made them of integers
        return ColumnCodec.of_categories(pa.array([], pa.int64() if pa.types.is_floating(kind) else kind))

    def _screen(self, numbers: np.ndarray, name: str, problems: dict[int, str]) -> None:
        if name in self.categorical:
            note(problems, np.isnan(numbers), f"{name!r} is missing, and CatBoost takes no missing category")


class CatBoostPredictor(FramePredictor, Booster):
    def __init__(self, model: Any, features: Sequence[str], rounds: int) -> None:
        self._model = model
        self.features = tuple(features)
        self._rounds = rounds
        saved = _exported(model)
        self._scale, bias = saved["scale_and_bias"]
        self.outputs = len(bias)
        loss = saved["model_info"].get("params", {}).get("loss_function", {}).get("type", "")
        self.classifies = loss.startswith(_CLASSIFYING)
        links = {"MultiClass": Link("softmax"), "Poisson": Link("exp"), "Tweedie": Link("exp")}
        self.link = links.get(loss, Link("sigmoid" if self.classifies else "identity"))
        self._floats = saved["features_info"].get("float_features", [])
        self._cats = saved["features_info"].get("categorical_features", [])
        if saved["features_info"].get("ctrs"):
            self.unsupported = "it splits on category statistics; one_hot_max_size above the level count avoids them"
        else:
            self.forest = self._read(saved, np.array(bias, float))

    def score_frame(self, frame: pd.DataFrame, rows: Rows, linked: bool) -> Any:
        frame.columns = pd.Index(self._model.feature_names_)
        kind = "Probability" if self.classifies else "Exponent" if self.link.kind == "exp" else None
        kind = kind if linked and kind else "RawFormulaVal"
        scores = catboost.CatBoost.predict(self._model, frame, kind, ntree_end=self._rounds, thread_count=1)
        return scores[:, 1] if scores.ndim == 2 and scores.shape[1] > self.outputs else scores

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        """A category becomes its place among the hashes that the trees ask for, or the place after them."""
        with np.errstate(over="ignore"):
            inputs = rows.values.astype(np.float32)
        for feature in self._cats:
            column = feature["flat_feature_index"]
            wanted = feature.get("values", [])
            place = {value: i for i, value in enumerate(wanted)}
            places = [place.get(value, len(wanted)) for value in _hashes(rows.codecs[column].levels)]
            inputs[:, column] = np.array(places)[rows.values[:, column].astype(np.int64)]
        return inputs

    def _read(self, saved: Json, bias: np.ndarray) -> Forest:
        read = self._symmetric if "oblivious_trees" in saved else self._nested
        stored = saved.get("oblivious_trees") or saved.get("trees") or []
        trees = [read(tree) for tree in stored[: self._rounds]]
        return join_trees(trees, bias, np.arange(len(self.features)))

    def _split(self, saved: Json) -> Split:
        if saved["split_type"] == "OneHotFeature":
            feature = self._cats[saved["cat_feature_index"]]
            return feature["flat_feature_index"], 0.0, False, feature["values"].index(saved["value"])
        feature = self._floats[saved["float_feature_index"]]
        border = float(np.float32(saved["border"]))
        return feature["flat_feature_index"], border, feature["nan_value_treatment"] != "AsTrue", -1

    def _symmetric(self, saved: Json) -> Tree:
        """Numbered as a heap. The last split is the root, as in CatBoost's own SHAP values."""
        levels = [self._split(split) for split in reversed(saved["splits"] or [])]
        leaves = 2 ** len(levels)
        splits = [split for depth, split in enumerate([*levels, _LEAF]) for _ in range(2**depth)]
        cover = [np.array(saved["leaf_weights"], float)]
        while len(cover[0]) > 1:
            cover.insert(0, cover[0].reshape(-1, 2).sum(axis=1))
        value = np.reshape(saved["leaf_values"], (leaves, -1))
        no = np.r_[2 * np.arange(leaves - 1) + 1, np.full(leaves, -1)]
        return self._tree(splits, no, np.where(no < 0, -1, no + 1), np.concatenate(cover), np.r_[value[1:] * 0, value])

    def _nested(self, root: Json) -> Tree:
        nodes = [root]
        no = []
        for node in nodes:
            no.append(len(nodes) if "split" in node else -1)
            nodes += [node["left"], node["right"]] if "split" in node else []
        cover = np.zeros(len(nodes))
        value = np.zeros((len(nodes), self.outputs))
        for i in reversed(range(len(nodes))):
            cover[i] = nodes[i]["weight"] if no[i] < 0 else cover[no[i]] + cover[no[i] + 1]
            value[i] = nodes[i].get("value", 0)
        splits = [self._split(node["split"]) if "split" in node else _LEAF for node in nodes]
        return self._tree(splits, np.array(no), np.where(np.array(no) < 0, -1, np.array(no) + 1), cover, value)

    def _tree(self, splits: list[Split], no: np.ndarray, yes: np.ndarray, cover: np.ndarray, value: np.ndarray) -> Tree:
        column, threshold, missing_left, code = map(np.array, zip(*splits, strict=True))
        categories: dict[int, Any] = {int(node): [code[node]] for node in np.flatnonzero(code >= 0)}
        left = np.where(code < 0, no, yes)
        right = np.where(code < 0, yes, no)
        return Tree(left, right, column, threshold, missing_left, cover, value * self._scale, 0, categories)


def _exported(model: Any, pool: Any = None) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), "json", pool=pool)
        return json.loads(path.read_bytes())


def _hashes(levels: pa.Array) -> list[int]:
    """CatBoost tells a category's hash only when it exports a model together with data."""
    names = [_spelled(level) for level in levels.to_pylist()]
    pool = catboost.Pool([[name] for name in names], cat_features=[0], thread_count=1)
    listing = _exported(_smallest_model(), pool)["features_info"]["cat_features_hash"]
    signed = {entry["value"]: (entry["hash"] + 2**31) % 2**32 - 2**31 for entry in listing}
    return [signed[name] for name in names]


def _spelled(level: Any) -> str:
    """As CatBoost spells a category before it hashes it."""
    return level.decode() if isinstance(level, bytes) else str(int(level) if isinstance(level, bool) else level)


@cache
def _smallest_model() -> Any:
    settings = {"iterations": 1, "depth": 1, "allow_writing_files": False, "thread_count": 1, "verbose": 0}
    return catboost.CatBoost(settings).fit([["a"], ["b"]], [0, 1], cat_features=[0])
