"""Reads a saved XGBoost model's metadata: its rounds, its `missing` and which categories it stores."""

import json
import math
import re
from typing import Any

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, listed
from shapjobs.models.files import UnknownLevels, UnknownRounds
from shapjobs.models.formats.booster import boosting_rounds
from shapjobs.models.formats.xgboost import ubjson

Json = dict[str, Any]

STORES_CATEGORIES = (3, 1)  # the version that also began to write the base score as a list
_MARKS_OF_R = {"niter", "best_msg", "best_ntreelimit"}


def parse(content: bytes) -> Json:
    return json.loads(content) if re.match(rb'{\s*"', content) else ubjson.loads(content)


def trees_of(learner: Json) -> Json:
    outer = learner["gradient_booster"]
    return outer.get("gbtree", outer)["model"]


def trees_before_round(learner: Json, outputs: int) -> list[int]:
    """Return the index of each round's first tree, followed by the number of trees."""
    saved = trees_of(learner)
    trees_a_round = int(saved["gbtree_model_param"].get("num_parallel_tree", 1)) * outputs
    return saved.get("iteration_indptr") or list(range(0, len(saved["trees"]) + 1, trees_a_round))


def with_saved_missing(spec: ModelSettings, learner: Json) -> ModelSettings:
    """Take `missing` from the settings that the scikit-learn wrapper saved before XGBoost 2."""
    missing = json.loads(learner["attributes"].get("scikit_learn", "{}")).get("missing")
    if missing is None or (math.isnan(missing) and spec.missing is not None):
        return spec
    if spec.missing not in (None, missing):
        raise JobRefused(f"model.missing is {spec.missing:g}, but the model was saved with {missing:g}. Remove it.")
    return spec.model_copy(update={"missing": float(missing)})


def rounds_to_use(learner: Json, total: int, spec: ModelSettings, to_best: bool | None) -> int:
    """Count the rounds that production uses.

    After early stopping, R and the scikit-learn wrapper stop at the best round, and a Python booster does not.
    `to_best` says whether production stops there. It is None for a file, which any of the three may have saved.
    """
    attributes = learner["attributes"]
    best = min(int(attributes["best_iteration"]) + 1, total) if "best_iteration" in attributes else None
    if to_best is None and ("scikit_learn" in attributes or _MARKS_OF_R & attributes.keys()):
        to_best = True
    if to_best is None and best not in (None, total) and not spec.iterations:
        raise UnknownRounds(
            f"the model stopped early, and its file does not say which rounds production uses. Set model.iterations: "
            f"`best` for the first {best}, as XGBClassifier, XGBRegressor and R predict, or `all` for all {total}, as "
            "Python's Booster.predict does."
        )
    return boosting_rounds(spec, total, best, best if best and to_best else total)


def without_levels(learner: Json, names: list[str]) -> list[str]:
    """Return the categorical features whose levels the model does not store."""
    encodings = dict(zip(names, trees_of(learner).get("cats", {}).get("enc", []), strict=False))
    kinds = zip(names, learner.get("feature_types") or [], strict=False)
    return [name for name, kind in kinds if kind == "c" and not encodings.get(name, {}).get("values")]


def ask_for_levels(names: list[str]) -> UnknownLevels:
    """Make the refusal that asks the user to list these features' categories."""
    refusal = UnknownLevels(
        f"the model does not store the categories of {listed(names)}, so it knows only their codes. List them in "
        f"their training order, as in model.categories: {{{names[0]}: [first, second]}}, or write "
        f"{{{names[0]}: codes}} if the column holds the codes themselves."
    )
    refusal.features = names
    return refusal
