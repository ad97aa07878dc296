"""LightGBM boosters, from their text form."""

import json
import re
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import is_number
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused, listed
from shapjobs.models.base import Examples, Model, Rows, Saved, feature_names, with_spaces
from shapjobs.models.booster import Booster, boosting_rounds, try_loading, without_byte_order_mark
from shapjobs.models.folds import Folds
from shapjobs.models.forest import Forest, Tree, join_trees
from shapjobs.models.reading.functions import Link

Fields = dict[str, str]

_ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as 0
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a node's decision_type; the next two say what counts as missing
_NOTHING_MISSING, _ZERO_MISSING = 0, 1


def load(file: Saved, spec: ModelSpec, examples: Examples) -> Model:
    # As it was before an editor or Git touched it. LightGBM's table of sizes would not survive that.
    content = re.sub(rb"\ntree_sizes=.*", b"", without_byte_order_mark(file.content).replace(b"\r\n", b"\n"))
    try_loading("lightgbm", content, file.frozen)
    return LightGBMModel(content.decode(), spec, examples)


def adopt(model: Any, spec: ModelSpec, examples: Examples) -> Model:
    if isinstance(model, lightgbm.CVBooster):
        return Folds([adopt(fold, spec, examples) for fold in model.boosters])
    booster = model if isinstance(model, lightgbm.Booster) else model.booster_
    best = booster.best_iteration if booster.best_iteration > 0 else None
    adopted = LightGBMModel(booster.model_to_string(num_iteration=-1), spec, examples, best, model)
    if hasattr(model, "classes_"):
        adopted.classes = list(map(str, model.classes_))
        adopted.outputs = tuple(adopted.classes) if len(adopted.outputs) > 1 else adopted.outputs
    return adopted


def wrapper_raw(wrapper: Any, inputs: Any, model: "LightGBMModel | None") -> np.ndarray:
    """`model` is the wrapper as read here, if it could be."""
    return wrapper.predict(inputs, raw_score=True, num_threads=1) / (model.divisor if model else 1)


class LightGBMModel(Booster):
    library = "lightgbm"
    dtype = np.float64
    unseen_code = np.nan

    def __init__(
        self, text: str, spec: ModelSpec, examples: Examples, best: int | None = None, own: Any = None
    ) -> None:
        """`own` is the user's booster or estimator, of which `text` is the model."""
        header, trees = _sections(text)
        outputs, count = int(header["num_tree_per_iteration"]), int(header["max_feature_idx"]) + 1
        if not 0 < outputs == int(header["num_class"]) or len(trees) % outputs:
            raise ValueError("its trees do not match its classes")
        super().__init__(spec, _names(header["feature_names"].split(" "), count, spec, examples), range(outputs))
        self._rounds = boosting_rounds(spec, len(trees) // outputs, best, best or len(trees) // outputs)
        self.divisor = self._rounds if "average_output" in header else 1  # in rf mode the raw score is a sum
        # Read before LightGBM does: it trusts a damaged file's indices, and joining the trees checks them.
        self.forest = self._read(trees[: self._rounds * outputs])
        if any(tree.get("is_linear") == "1" for tree in trees):
            self.obstacle = "its leaves are linear functions"
        self.has_probability = header.get("objective", "").startswith(("binary", "multiclass", "cross_entropy"))
        self.link = _link(header.get("objective", ""))
        self._coded = [i for i, info in enumerate(header["feature_infos"].split(" ")) if info[0] not in "[n"]
        levels = _levels(text, self.features, self._coded, spec, examples)
        self.levels = {name: pa.array(listing) for name, listing in levels.items()}
        self.categorical = {self.features[i] for i in self._coded} | set(levels)
        settled = {
            "iterations": self._rounds or None,
            "features": list(self.features),
            "categories": spec.categories | levels,
        }
        self.spec = spec.model_copy(update=settled)
        self._booster = lightgbm.Booster(model_str=text)
        self._own, self._own_rounds = own or self._booster, spec.iterations and self._rounds

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        options: dict[str, Any] = {"raw_score": not linked, "num_threads": 1, "verbose": -1}
        if rows.given is None:
            scores = self._booster.predict(rows.values, num_iteration=self._rounds, **options)
        else:
            predict = getattr(self._own, "predict_proba", self._own.predict)
            scores = predict(self._as_trained(rows.given), num_iteration=self._own_rounds, **options)
        scores = np.reshape(scores, (len(rows), -1))[:, -len(self.outputs) :]
        return scores if linked else scores / self.divisor

    def _as_trained(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With what the job says that the user's code did first."""
        if not self._booster.pandas_categorical:
            frame = frame.assign(**{name: frame[name].cat.codes for name in self.levels})
        if self.spec.missing is not None:
            numbers = frame.select_dtypes(exclude="category")
            frame = frame.assign(**numbers.mask(numbers == self.spec.missing))
        return frame

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        """Where nodes take 0 for missing, a second set of columns has NaN in its place."""
        zero = np.abs(rows.values) <= _ZERO
        inputs = np.where(zero, 0, rows.values)
        inputs[:, self._coded] = np.trunc(inputs[:, self._coded])
        return inputs if len(self.forest.owner) == len(self.features) else np.c_[inputs, np.where(zero, np.nan, inputs)]

    def _read(self, saved: list[Fields]) -> Forest:
        count, outputs = len(self.features), len(self.outputs)
        trees = [_tree(fields, i % outputs, count, self.divisor) for i, fields in enumerate(saved)]
        doubled = any((tree.column >= count).any() for tree in trees)
        return join_trees(trees, np.zeros(outputs), np.arange(count * (1 + doubled)) % count)


def _link(objective: str) -> Link:
    name, *options = objective.split(" ")
    if name in ("binary", "multiclassova", "cross_entropy"):
        return Link("sigmoid", next((float(text[8:]) for text in options if text.startswith("sigmoid:")), 1.0))
    if name in ("poisson", "gamma", "tweedie"):
        return Link("exp")
    others = {"multiclass": Link("softmax"), "cross_entropy_lambda": Link("softplus")}
    return others.get(name, Link("signed square" if "sqrt" in options else "identity"))


def _sections(text: str) -> tuple[Fields, list[Fields]]:
    body, ended, rest = text.partition("\nend of trees")
    _, listing, settings = rest.partition("\nparameters:\n")
    if not ended or (listing and not re.match(r"(\[\w+: .*\]\n|\n)*end of parameters", settings)):
        raise ValueError("the file is cut short or damaged")
    blocks = [dict(line.partition("=")[::2] for line in block.split("\n")) for block in body.split("\nTree=")]
    return blocks[0], blocks[1:]


def _tree(saved: Fields, output: int, features: int, divisor: int) -> Tree:
    """Splits keep their numbers, and the leaves follow them."""
    leaves = int(saved["num_leaves"])

    def numbers(key: str, dtype: type, count: int = leaves - 1) -> np.ndarray:
        array: np.ndarray = np.array(saved[key].split() if count else [], dtype)
        if len(array) != count:
            raise ValueError(f"a tree's {key} has the wrong length")
        return array

    def with_leaves(at_splits: np.ndarray, at_leaves: Any = -1) -> np.ndarray:
        return np.concatenate([at_splits, np.broadcast_to(at_leaves, leaves)])

    left, right = (numbers(f"{side}_child", np.int64) for side in ("left", "right"))
    decision, column = numbers("decision_type", np.int64), numbers("split_feature", np.int64)
    if (column >= features).any() or (np.r_[left, right] >= leaves - 1).any():
        raise ValueError("a split names a feature or node that the model does not have")
    threshold, missing, coded = numbers("threshold", np.float64), decision >> 2 & 3, decision & _CATEGORICAL > 0
    missing_left = np.where(missing == _NOTHING_MISSING, threshold >= 0, decision & _DEFAULT_LEFT > 0) & ~coded
    counts = numbers("leaf_count", np.float64, leaves) if leaves > 1 else np.ones(1)
    return Tree(
        left=with_leaves(np.where(left < 0, leaves - 1 + ~left, left)),
        right=with_leaves(np.where(right < 0, leaves - 1 + ~right, right)),
        column=with_leaves(column + features * ((missing == _ZERO_MISSING) & ~coded)),
        threshold=with_leaves(threshold),
        missing_left=with_leaves(missing_left, False),
        cover=with_leaves(numbers("internal_count", np.float64), counts),
        value=with_leaves(np.zeros(leaves - 1), numbers("leaf_value", np.float64, leaves))[:, None] / divisor,
        output=output,
        categories=_category_sets(saved, {int(node): int(threshold[node]) for node in np.flatnonzero(coded)}),
    )


def _category_sets(saved: Fields, set_at: dict[int, int]) -> dict[int, Any]:
    if not set_at:
        return {}
    bounds, words = np.array(saved["cat_boundaries"].split(), int), np.array(saved["cat_threshold"].split(), "<u4")
    in_order = bounds[0] == 0 and (np.diff(bounds) >= 0).all() and bounds[-1] == len(words)
    if not in_order or min(set_at.values()) < 0 or len(bounds) != int(saved["num_cat"]) + 1:
        raise ValueError("a tree's category sets are damaged")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    return {node: np.flatnonzero(bits[32 * bounds[i] : 32 * bounds[i + 1]]).tolist() for node, i in set_at.items()}


def _names(stored: list[str], count: int, spec: ModelSpec, examples: Examples) -> list[str]:
    """LightGBM invents names where it was given none."""
    if stored == [f"Column_{i}" for i in range(count)] and not set(stored) <= set(examples.names):
        return feature_names(spec, None, count)
    return feature_names(spec, with_spaces(stored, spec.features or examples.names), count)


def _levels(
    text: str, features: tuple[str, ...], coded: list[int], spec: ModelSpec, examples: Examples
) -> dict[str, list[Any]]:
    """The file lists the categories of each pandas Categorical in turn, but not which columns those were."""
    saved = re.search(r"^pandas_categorical:(.*)$", text, re.MULTILINE)
    if not (lists := saved and json.loads(saved[1])):
        return spec.levels
    declared = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
    marked = {features[int(i)] for i in [*coded, *(declared[1].split(",") if declared else [])]}
    named = set(spec.levels)
    if len(named) < len(lists):
        kinds = {name: column.type for name in features if (column := examples.column(name)) is not None}
        plain = [name for name, kind in kinds.items() if is_number(kind) and not pa.types.is_dictionary(kind)]
        named |= {name for name, kind in kinds.items() if name not in plain and kind != pa.null()}
        silent = {name for name in features if kinds.get(name, pa.null()) == pa.null()}  # absent, or all null
        named |= silent if len(named | marked | silent) == len(lists) else set()
    names = [name for name in features if name in (named if len(named) >= len(lists) else named | marked)]
    if len(names) != len(lists):
        raise JobRefused(
            f"{len(lists)} columns were pandas categories in training, and the model does not say which. "
            f"The data suggests {listed(names) or 'none'}. Name each in model.categories, as in {{grade: []}}."
        )
    for name, levels in zip(names, lists, strict=True):
        if (given := spec.levels.get(name)) and list(map(str, given)) != list(map(str, levels)):
            raise JobRefused(f"model.categories for {name!r} differs from the model's own: {listed(levels)}.")
    return dict(zip(names, lists, strict=True))
