"""Reads LightGBM boosters, from their text form."""

import json
import re
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import is_number
from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, listed
from shapjobs.models.encoding.numbers import NumberEncoder
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.files import Examples, ModelFile, feature_names, with_spaces
from shapjobs.models.formats.booster import Booster, averaged, boosting_rounds, try_loading, without_byte_order_mark
from shapjobs.models.model import Model, class_names, output_names
from shapjobs.models.structure.forest import Forest, Tree, join_trees
from shapjobs.models.structure.functions import Link

Fields = dict[str, str]  # the `key=value` lines of the file's header, or of one tree

_ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as 0
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a node's decision_type; the next two say what counts as missing
_NOTHING_MISSING, _ZERO_MISSING = 0, 1


def load(file: ModelFile, spec: ModelSettings, examples: Examples) -> Model:
    # Undo what an editor or Git may have done to the text, and drop the trees' byte sizes, which such edits falsify.
    content = re.sub(rb"\ntree_sizes=.*", b"", without_byte_order_mark(file.content).replace(b"\r\n", b"\n"))
    try_loading("lightgbm", content, file.frozen)
    return _model(content.decode(), spec, examples)


def adopt(model: Any, spec: ModelSettings, examples: Examples) -> Model:
    if isinstance(model, lightgbm.CVBooster):
        return averaged([adopt(fold, spec, examples) for fold in model.boosters])
    booster = model if isinstance(model, lightgbm.Booster) else model.booster_
    best = booster.best_iteration if booster.best_iteration > 0 else None
    return _model(booster.model_to_string(num_iteration=-1), spec, examples, best, model)


def wrapper_raw(wrapper: Any, inputs: Any, model: Any) -> np.ndarray:
    """Return the raw score of a scikit-learn wrapper. `model` is the Model that was adopted from it, or None."""
    return wrapper.predict(inputs, raw_score=True, num_threads=1) / (model.predictor.divisor if model else 1)


def _model(text: str, spec: ModelSettings, examples: Examples, best: int | None = None, original: Any = None) -> Model:
    """Make a model from its text. `original` is the user's booster or estimator, if the text came from one."""
    predictor = LightGBMPredictor(text, spec, examples, best, original)
    features, levels = predictor.features, predictor.levels
    settled = {
        "iterations": predictor.rounds or None,
        "features": list(features),
        "categories": spec.categories | levels,
    }
    encoder = NumberEncoder(
        spec=spec,
        features=features,
        levels={name: pa.array(listing) for name, listing in levels.items()},
        categorical=frozenset([*(features[i] for i in predictor.coded), *levels]),
        unseen_code=np.nan,
    )
    classes = list(getattr(original, "classes_", range(predictor.outputs)))
    return Model(
        spec=spec.model_copy(update=settled),
        library="lightgbm",
        encoder=encoder,
        predictor=predictor,
        outputs=output_names(classes if predictor.outputs > 1 else []),
        classes=class_names(classes),
        link=predictor.link,
        has_probability=predictor.objective.startswith(("binary", "multiclass", "cross_entropy")),
    )


class LightGBMPredictor(Booster):
    def __init__(self, text: str, spec: ModelSettings, examples: Examples, best: int | None, original: Any) -> None:
        header, trees = _parse_sections(text)
        self.outputs = int(header["num_tree_per_iteration"])
        if not 0 < self.outputs == int(header["num_class"]) or len(trees) % self.outputs:
            raise ValueError("its trees do not match its classes")
        count = int(header["max_feature_idx"]) + 1
        self.features = tuple(_names(header["feature_names"].split(" "), count, spec, examples))
        all_rounds = len(trees) // self.outputs
        self.rounds = boosting_rounds(spec, all_rounds, best, best or all_rounds)
        self.divisor = self.rounds if "average_output" in header else 1  # random forest mode averages its trees
        # Read before LightGBM does: it trusts a damaged file's indices, and joining the trees checks them.
        self.forest = self._read_forest(trees[: self.rounds * self.outputs])
        if any(tree.get("is_linear") == "1" for tree in trees):
            self.unsupported = "its leaves are linear functions"
        self.objective = header.get("objective", "")
        self.link = _link(self.objective)
        # The indices of the categorical features. The info of any other is "[min:max]", or "none" if it is unused.
        self.coded = [i for i, info in enumerate(header["feature_infos"].split(" ")) if info[0] not in "[n"]
        self.levels = _levels(text, self.features, self.coded, spec, examples)
        self._missing = spec.missing
        self._booster = lightgbm.Booster(model_str=text)
        self._original = original or self._booster
        self._original_rounds = spec.iterations and self.rounds

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        options: dict[str, Any] = {"raw_score": not linked, "num_threads": 1, "verbose": -1}
        if rows.user_frame is None:
            scores = self._booster.predict(rows.values, num_iteration=self.rounds, **options)
        else:
            predict = getattr(self._original, "predict_proba", self._original.predict)
            scores = predict(self._as_trained(rows.user_frame), num_iteration=self._original_rounds, **options)
        scores = np.reshape(scores, (len(rows), -1))[:, -self.outputs :]
        return scores if linked else scores / self.divisor

    def _as_trained(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Prepare the user's frame as in training: codes for categories if need be, and NaN for model.missing."""
        if not self._booster.pandas_categorical:
            frame = frame.assign(**{name: frame[name].cat.codes for name in self.levels})
        if self._missing is not None:
            numbers = frame.select_dtypes(exclude="category")
            frame = frame.assign(**numbers.mask(numbers == self._missing))
        return frame

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        """Return the columns that the splits test.

        If any split treats 0 as missing, a second copy of the features follows the first, with NaN in place of 0.
        """
        zero = np.abs(rows.values) <= _ZERO
        inputs = np.where(zero, 0, rows.values)
        inputs[:, self.coded] = np.trunc(inputs[:, self.coded])
        return inputs if len(self.forest.owner) == len(self.features) else np.c_[inputs, np.where(zero, np.nan, inputs)]

    def _read_forest(self, saved: list[Fields]) -> Forest:
        count = len(self.features)
        outputs = self.outputs
        trees = [_tree(fields, i % outputs, count, self.divisor) for i, fields in enumerate(saved)]
        doubled = any((tree.column >= count).any() for tree in trees)
        return join_trees(trees, np.zeros(outputs), np.arange(2 * count if doubled else count) % count)


def _link(objective: str) -> Link:
    """Return the link for the file's objective line, such as "binary sigmoid:1"."""
    name, *options = objective.split(" ")
    if name in ("binary", "multiclassova", "cross_entropy"):
        return Link("sigmoid", next((float(text[8:]) for text in options if text.startswith("sigmoid:")), 1.0))
    if name in ("poisson", "gamma", "tweedie"):
        return Link("exp")
    others = {"multiclass": Link("softmax"), "cross_entropy_lambda": Link("softplus")}
    return others.get(name, Link("signed square" if "sqrt" in options else "identity"))


def _parse_sections(text: str) -> tuple[Fields, list[Fields]]:
    """Return the fields of the header, and the fields of each tree."""
    body, ended, rest = text.partition("\nend of trees")
    _, listing, settings = rest.partition("\nparameters:\n")
    if not ended or (listing and not re.match(r"(\[\w+: .*\]\n|\n)*end of parameters", settings)):
        raise ValueError("the file is cut short or damaged")
    blocks = [dict(line.partition("=")[::2] for line in block.split("\n")) for block in body.split("\nTree=")]
    return blocks[0], blocks[1:]


def _tree(saved: Fields, output: int, feature_count: int, divisor: int) -> Tree:
    """Read one tree. Its splits keep their indices, and its leaves are numbered after them.

    The file writes the leaf i as the child ~i. A split that treats 0 as missing tests its feature's second copy, which
    `tree_inputs` puts `feature_count` columns further on.
    """
    leaf_count = int(saved["num_leaves"])

    def numbers(key: str, dtype: type, count: int = leaf_count - 1) -> np.ndarray:
        array: np.ndarray = np.array(saved[key].split() if count else [], dtype)
        if len(array) != count:
            raise ValueError(f"a tree's {key} has the wrong length")
        return array

    def with_leaves(at_splits: np.ndarray, at_leaves: Any = -1) -> np.ndarray:
        return np.concatenate([at_splits, np.broadcast_to(at_leaves, leaf_count)])

    left, right = (numbers(f"{side}_child", np.int64) for side in ("left", "right"))
    decision = numbers("decision_type", np.int64)
    column = numbers("split_feature", np.int64)
    if (column >= feature_count).any() or (np.r_[left, right] >= leaf_count - 1).any():
        raise ValueError("a split names a feature or node that the model does not have")
    threshold = numbers("threshold", np.float64)
    missing_kind = decision >> 2 & 3
    is_categorical = decision & _CATEGORICAL > 0
    missing_left = (
        np.where(missing_kind == _NOTHING_MISSING, threshold >= 0, decision & _DEFAULT_LEFT > 0) & ~is_categorical
    )
    counts = numbers("leaf_count", np.float64, leaf_count) if leaf_count > 1 else np.ones(1)
    return Tree(
        left=with_leaves(np.where(left < 0, leaf_count - 1 + ~left, left)),
        right=with_leaves(np.where(right < 0, leaf_count - 1 + ~right, right)),
        column=with_leaves(np.where((missing_kind == _ZERO_MISSING) & ~is_categorical, column + feature_count, column)),
        threshold=with_leaves(threshold),
        missing_left=with_leaves(missing_left, False),
        cover=with_leaves(numbers("internal_count", np.float64), counts),
        value=with_leaves(np.zeros(leaf_count - 1), numbers("leaf_value", np.float64, leaf_count))[:, None] / divisor,
        output=output,
        categories=_category_sets(saved, {int(node): int(threshold[node]) for node in np.flatnonzero(is_categorical)}),
    )


def _category_sets(saved: Fields, set_of_node: dict[int, int]) -> dict[int, Any]:
    """Decode the bitsets of the categorical splits. Return, by node, the category codes that go left."""
    if not set_of_node:
        return {}
    bounds = np.array(saved["cat_boundaries"].split(), int)
    words = np.array(saved["cat_threshold"].split(), "<u4")
    in_order = bounds[0] == 0 and (np.diff(bounds) >= 0).all() and bounds[-1] == len(words)
    if not in_order or min(set_of_node.values()) < 0 or len(bounds) != int(saved["num_cat"]) + 1:
        raise ValueError("a tree's category sets are damaged")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    return {node: np.flatnonzero(bits[32 * bounds[i] : 32 * bounds[i + 1]]).tolist() for node, i in set_of_node.items()}


def _names(stored: list[str], count: int, spec: ModelSettings, examples: Examples) -> list[str]:
    """Return the features' names. If LightGBM invented them, as Column_0 and so on, take them from the job."""
    if stored == [f"Column_{i}" for i in range(count)] and not set(stored) <= set(examples.names):
        return feature_names(spec, None, count)
    return feature_names(spec, with_spaces(stored, spec.features or examples.names), count)


def _levels(
    text: str, features: tuple[str, ...], categorical: list[int], spec: ModelSettings, examples: Examples
) -> dict[str, list[Any]]:
    """Return the levels of each categorical feature.

    The file lists the levels of the pandas categories in column order, but without the columns' names. So the names are
    inferred from the job, the data's types and the features that the file marks as categorical.
    """
    saved = re.search(r"^pandas_categorical:(.*)$", text, re.MULTILINE)
    level_lists = saved and json.loads(saved[1])
    if not level_lists:
        return spec.levels
    declared = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
    marked = {features[int(i)] for i in [*categorical, *(declared[1].split(",") if declared else [])]}
    likely = set(spec.levels)
    if len(likely) < len(level_lists):
        types = {name: column.type for name in features if (column := examples.column(name)) is not None}
        numeric = [name for name, kind in types.items() if is_number(kind) and not pa.types.is_dictionary(kind)]
        likely |= {name for name, kind in types.items() if name not in numeric and kind != pa.null()}
        untyped = {name for name in features if types.get(name, pa.null()) == pa.null()}  # absent, or all null
        likely |= untyped if len(likely | marked | untyped) == len(level_lists) else set()
    names = [name for name in features if name in (likely if len(likely) >= len(level_lists) else likely | marked)]
    if len(names) != len(level_lists):
        raise JobRefused(
            f"{len(level_lists)} columns were pandas categories in training, and the model does not say which. "
            f"The data suggests {listed(names) or 'none'}. Name each in model.categories, as in {{grade: []}}."
        )
    for name, levels in zip(names, level_lists, strict=True):
        in_job = spec.levels.get(name)
        if in_job and list(map(str, in_job)) != list(map(str, levels)):
            raise JobRefused(f"model.categories for {name!r} differs from the model's own: {listed(levels)}.")
    return dict(zip(names, level_lists, strict=True))
