"""Chooses the text of each reason whose code has several.

A special value or a missing one has its own text. For any other, the model says which side is to blame: the rest of the
row is kept, and values from the background are tried in the place of the code's most adverse feature.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_numbers, as_scalar, decoded, is_number, is_present
from shapjobs.config.reasons import Texts
from shapjobs.errors import JobRefused
from shapjobs.explainer.reasons import RankedReasons, ReasonCodes
from shapjobs.games.fill import PREDICT_CELLS, Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model

TRIED_VALUES = 17
CLEARLY_BETTER = 2  # the best gain on the side that helps, as a multiple of the best on the other side


@dataclass(frozen=True)
class ScoredRows:
    """Holds the explained rows of a batch, with what is needed to score variants of them."""

    table: pa.Table
    rows: Rows
    values: np.ndarray  # (rows, players): the attributions of the output that the reasons are for
    scores: np.ndarray  # (rows,): the predictions of that output
    rounding: np.ndarray  # (rows,): a smaller change of the score means nothing
    score_variants: Callable[[Rows, np.ndarray], np.ndarray]  # takes variants and their rows' indices; NaN on failure


class TextChooser:
    """Chooses among a code's texts by the input of its most adverse feature."""

    def __init__(self, model: Model, fill: Fill, codes: ReasonCodes) -> None:
        self._model = model
        self._codes = codes
        texts = {name: code.text for name, code in codes.spec.codes.items() if isinstance(code.text, Texts)}
        self._texts = {codes.codes.index(name): choices for name, choices in texts.items() if name in codes.codes}
        if fill.rows is None and any(choices.low or choices.high for choices in texts.values()):
            raise JobRefused("texts for `low` and `high` need a background, and the path_dependent fill has none.")
        is_alone = np.bincount(fill.players.of) == 1
        self._feature_of = {int(player): feature for feature, player in enumerate(fill.players.of) if is_alone[player]}
        self._tried = dict(self._values_to_try(fill.rows)) if fill.rows else {}

    def _values_to_try(self, background: Rows) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each feature that has a `low` or `high` text, with evenly spaced quantiles of its background."""
        is_category = self._model.encoder.is_categorical(background)
        for player, feature in self._feature_of.items():
            texts = self._texts.get(self._codes.code_of[player])
            if texts and (texts.low or texts.high) and not is_category[feature]:
                column = background.values[:, feature]
                special = [*map(_as_number, texts.equals), _as_number(self._model.spec.missing)]
                ordinary = np.sort(column[~np.isnan(column) & ~np.isin(column, np.array(special, column.dtype))])
                if len(ordinary):
                    yield feature, ordinary[np.linspace(0, len(ordinary) - 1, TRIED_VALUES).round().astype(np.int64)]

    def choose(self, reasons: RankedReasons, scored: ScoredRows) -> np.ndarray:
        """Return the index of each reason's text. A reason keeps its code's neutral text if no other applies."""
        text_indices = reasons.text.copy()
        undecided = []
        for code, feature, entries in self._by_feature(reasons, scored.values):
            column = scored.table[self._model.features[feature]]
            for text, matches in self._special_inputs(self._texts[code], column, scored.rows.values[:, feature]):
                fits = matches[reasons.row[entries]]
                if text:
                    text_indices[entries[fits]] = self._codes.number_of(text)
                entries = entries[~fits]
            if feature in self._tried:
                undecided += [(entry, feature) for entry in entries.tolist()]
        step = max(PREDICT_CELLS // (TRIED_VALUES * len(self._model.features)), 1)
        for start in range(0, len(undecided), step):
            entries, features = np.array(undecided[start : start + step]).T
            for entry, side in zip(entries, self._sides(scored, reasons.row[entries], features), strict=True):
                if text := getattr(self._texts[reasons.code[entry]], side):
                    text_indices[entry] = self._codes.number_of(text)
        return text_indices

    def _by_feature(self, reasons: RankedReasons, values: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield a code, one of its features, and the indices of the reasons in which that feature is most adverse."""
        for code in self._texts.keys() & set(reasons.code.tolist()):
            entries = np.flatnonzero(reasons.code == code)
            players = self._codes.most_adverse(code, values[reasons.row[entries]])
            for player in self._feature_of.keys() & set(players.tolist()):
                yield code, self._feature_of[player], entries[players == player]

    def _special_inputs(
        self, texts: Texts, column: pa.ChunkedArray, encoded: np.ndarray
    ) -> Iterator[tuple[str | None, np.ndarray]]:
        """Yield the `equals` and `missing` texts in order of precedence, each with a mask of the rows that it fits."""
        for value, text in texts.equals.items():
            yield text, _equals(column, value)
        if self._model.spec.missing is not None and is_number(column.type):
            yield texts.missing, as_numbers(column, "") == self._model.spec.missing
        if np.isnan(encoded).any():  # an unknown category is NaN there too, so the column itself must say
            yield texts.missing, ~is_present(column)

    def _sides(self, scored: ScoredRows, rows: np.ndarray, features: np.ndarray) -> list[str]:
        """Return "low", "high" or "otherwise" for the feature `features[i]` of each row `rows[i]`.

        A feature is "high" if trying lower values in its place clearly improves the score, and "low" if higher ones do.
        """
        tried = np.array([self._tried[feature] for feature in features.tolist()])
        actual = scored.rows.values[rows, features][:, None]
        is_new = np.diff(tried, prepend=np.nan) != 0  # a value that is repeated is scored once
        entry = np.nonzero(is_new)[0]
        variants = replace(scored.rows, user_frame=None).take(rows[entry])
        variants.values[np.arange(len(entry)), features[entry]] = tried[is_new]
        scores = scored.score_variants(variants, rows[entry])[np.cumsum(is_new).reshape(tried.shape) - 1]
        gains = self._codes.sign * (scored.scores[rows, None] - scores)
        gains = np.where(np.abs(gains) > scored.rounding[rows, None], gains, 0)
        lower, higher = gains * (tried < actual), gains * (tried > actual)
        sides = np.where(_helps(lower, higher), "high", np.where(_helps(higher, lower), "low", "otherwise"))
        return sides.tolist()


def _helps(gains: np.ndarray, other_gains: np.ndarray) -> np.ndarray:
    """Say whether the values on one side improve the score on average, and clearly more than those on the other."""
    return (gains.sum(axis=1) > 0) & (gains.max(axis=1) > CLEARLY_BETTER * other_gains.max(axis=1, initial=0))


def _as_number(value: str | float | None) -> float:
    """Return NaN for anything that is not a number, since nothing equals that."""
    with suppress(TypeError, ValueError):
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))  # type: ignore[arg-type]
    return np.nan


def _equals(column: pa.ChunkedArray, value: str) -> np.ndarray:
    """Mark the rows that have this value. A code's features may differ in type, so some cannot hold it at all."""
    if is_number(column.type):
        precision = np.float32 if column.type == pa.float32() else np.float64
        return as_numbers(column, "", precision) == precision(_as_number(value))
    with suppress(JobRefused):
        wanted = as_scalar(value, "", column.type).as_py()
        return np.array([cell == wanted for cell in decoded(column).to_pylist()], np.bool_)
    return np.zeros(len(column), np.bool_)
