"""Reads the columns that CatBoost's trees test: its features, and then its target statistics (CTRs) of categories.

A statistic is stored by the hash of a combination of categories and of other splits (Prokhorenkova and others,
CatBoost: unbiased boosting with categorical features, 2018). That hash is linear in its elements, modulo 2^64.
"""

from functools import cached_property

import numpy as np

from shapjobs.models.encoding.rows import Rows
from shapjobs.models.formats.catboost.saved import Json, hashes
from shapjobs.models.structure.lookups import Domain, KeyPart, Lookup

Split = tuple[int, float, bool, int]  # column, threshold, whether NaN goes left, and a category's code or -1

MULTIPLIER = 0x4906BA494954CB65
NO_KEY = 2**64 - 1  # of an empty bucket
_COUNTERS = ("Counter", "FeatureFreq")


class TestedColumns:
    """Holds the columns that the splits test, with a `Lookup` for each categorical feature and each statistic."""

    def __init__(self, saved: Json, features: int) -> None:
        info = saved["features_info"]
        self._saved = saved
        self._features = features
        self._floats = info.get("float_features", [])
        self._cats = info.get("categorical_features", [])
        self._statistics = info.get("ctrs", [])
        self.lookups = {cat["flat_feature_index"]: _one_hot(cat) for cat in self._cats}
        tables = {name: _table(data) for name, data in saved.get("ctr_data", {}).items()}
        for column, statistic in enumerate(self._statistics, features):
            keys, counts = tables[statistic["identifier"]]
            values = _compute_statistic(
                statistic, counts, saved["ctr_data"][statistic["identifier"]]["counter_denominator"]
            )
            self.lookups[column] = Lookup.of_keys(self._key_parts(statistic["elements"]), keys, values)
        read = [self.lookups[column].features for column in range(features, features + len(self._statistics))]
        self.owners = np.array([*range(features), *(sources[0] for sources in read)])

    def numbers(self, rows: Rows) -> np.ndarray:
        """Return (rows, features) of values rounded to float32, and of categories' hashes.

        NaN becomes -inf or +inf, whichever takes the branches that the model gives to NaN.
        """
        with np.errstate(over="ignore"):
            numbers = rows.values.astype(np.float32, order="F").astype(np.float64)
        for feature in self._floats if np.isnan(numbers).any() else ():
            column = numbers[:, feature["flat_feature_index"]]
            column[np.isnan(column)] = np.inf if feature["nan_value_treatment"] == "AsTrue" else -np.inf
        for feature in self._cats:
            index = feature["flat_feature_index"]
            numbers[:, index] = hashes(rows.codecs[index].listed_levels)[rows.values[:, index].astype(np.int64)]
        return numbers

    def split(self, saved: Json) -> Split:
        if saved["split_type"] == "OnlineCtr":
            return self._splits_of_statistics[saved["split_index"]]
        if saved["split_type"] == "OneHotFeature":
            feature = self._cats[saved["cat_feature_index"]]
            return feature["flat_feature_index"], 0.0, False, feature["values"].index(saved["value"])
        feature = self._floats[saved["float_feature_index"]]
        border = float(np.float32(saved["border"]))
        return feature["flat_feature_index"], border, feature["nan_value_treatment"] != "AsTrue", -1

    @cached_property
    def _splits_of_statistics(self) -> dict[int, Split]:
        """Return the splits on statistics by `split_index`. CatBoost numbers them after all other splits."""
        first = sum(len(feature.get("borders") or ()) for feature in self._floats)
        first += sum(len(cat.get("values", ())) for cat in self._cats)
        columns = enumerate(self._statistics, self._features)
        splits = [
            (column, float(np.float32(border)), True, -1)
            for column, statistic in columns
            for border in statistic["borders"]
        ]
        return dict(enumerate(splits, first))

    def _key_parts(self, elements: list[Json]) -> tuple[KeyPart, ...]:
        """Write the hash of a combination as a sum, with one part for each of its elements."""
        parts = []
        for position, element in enumerate(elements):
            factor = np.uint64(pow(MULTIPLIER, len(elements) - position + 1, 2**64))
            if "float_feature_index" in element:
                feature = self._floats[element["float_feature_index"]]["flat_feature_index"]
                parts.append(KeyPart(feature, factor, above=float(np.float32(element["border"]))))
            else:
                feature = self._cats[element["cat_feature_index"]]["flat_feature_index"]
                parts.append(KeyPart(feature, factor, equals=element.get("value")))
        return tuple(parts)

    def domains(self) -> dict[int, Domain]:
        """Return each numeric feature's borders, and each categorical feature's hashed levels if all are known."""
        borders = {info["flat_feature_index"]: np.array(info.get("borders") or [], np.float32) for info in self._floats}
        domains = {feature: Domain(cuts.astype(np.float64), are_levels=False) for feature, cuts in borders.items()}
        for cat in self._cats:
            levels = self._levels(cat)
            if levels is not None:
                domains[cat["flat_feature_index"]] = Domain(levels.astype(np.float64), are_levels=True)
        return domains

    def _levels(self, cat: Json) -> np.ndarray | None:
        """Return the hashes of all the levels that the model knows, or None if only combinations store some of them.

        A statistic of the feature alone has a key for each level of the training rows.
        That key is the level's hash times MULTIPLIER², so the modular inverse recovers the hash.
        """
        feature = cat["flat_feature_index"]
        statistics = [lookup for column, lookup in self.lookups.items() if column >= self._features]
        users = [
            lookup for lookup in statistics if any(part == (feature, part.factor, None, None) for part in lookup.parts)
        ]
        keys = [lookup.keys.to_numpy() for lookup in users if len(lookup.parts) == 1]
        if users and not (keys and self._stores_training_levels):
            return None
        inverse_factor = np.uint64(pow(MULTIPLIER, -2, 2**64))
        return np.unique(
            np.concatenate(
                [np.array(cat.get("values", []), np.int64), *((key * inverse_factor).view(np.int64) for key in keys)]
            )
        )

    @property
    def _stores_training_levels(self) -> bool:
        """Say whether the model's tables have all the levels of the training rows, and no others."""
        options = self._saved["model_info"].get("params", {}).get("cat_feature_params", {})
        return options.get("counter_calc_method") == "SkipTest" and options.get("ctr_leaf_count_limit", 0) >= 2**32


def _one_hot(cat: Json) -> Lookup:
    """Make the lookup from a category's hash to its index among the one-hot values. Any other hash gets the next."""
    keys = np.array(cat.get("values", []), np.int64).view(np.uint64)
    part = KeyPart(cat["flat_feature_index"], np.uint64(1))
    return Lookup.of_keys((part,), keys, np.arange(len(keys) + 1, dtype=np.float32))


def _table(data: Json) -> tuple[np.ndarray, np.ndarray]:
    """Return a statistic's keys, and a row of counts for each key. A last row of zeros stands for any other key."""
    lines = np.array(data["hash_map"], object).reshape(-1, data["hash_stride"])
    keys = np.array(list(map(int, lines[:, 0])), np.uint64)
    used = keys != NO_KEY
    return keys[used], np.vstack([lines[used, 1:], [0] * (lines.shape[1] - 1)]).astype(np.float32)


def _compute_statistic(statistic: Json, counts: np.ndarray, denominator: int) -> np.ndarray:
    """Compute a statistic in float32, step by step as CatBoost does, since its borders are exact."""
    kind = statistic["ctr_type"]
    border = statistic["target_border_idx"]
    total = counts.sum(axis=1)
    if kind in _COUNTERS:
        in_class, total = counts[:, 0], np.full(len(counts), denominator, np.float32)
    elif kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
        in_class, total = counts.T
    else:
        in_class = counts[:, border] if kind == "Buckets" else counts[:, border + 1 :].sum(axis=1)
    prior_numerator, prior_denominator, shift, scale = (
        np.float32(statistic[key]) for key in ("prior_numerator", "prior_denomerator", "shift", "scale")
    )
    return ((in_class + prior_numerator) / (total + prior_denominator) + shift) * scale
