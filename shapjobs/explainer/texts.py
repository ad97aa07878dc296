"""The text of a reason, which may depend on where the row's input lies."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shapjobs.config.reasons import ReasonsSpec, Texts
from shapjobs.errors import JobRefused
from shapjobs.games.fill import Fill
from shapjobs.models.model import Model

# Between the median and the mean an input is barely low or high: it may count against a row for being the opposite.
LOW, HIGH, MISSING, OTHERWISE, BARELY_LOW, BARELY_HIGH = range(6)


class ReasonTexts:
    def __init__(self, spec: ReasonsSpec, codes: Sequence[str]) -> None:
        by_side = [_by_side(spec.codes[code].text if code in spec.codes else code) for code in codes]
        self.texts = list(dict.fromkeys(text for texts in by_side for text in texts if text is not None))
        self.array = pa.array(self.texts, pa.string())
        number: dict[str | None, int] = {text: place for place, text in enumerate(self.texts)}
        self.numbers = np.array([[number.get(text, -1) for text in texts] for texts in by_side], np.int32)
        self.sided = (self.numbers != self.numbers[:, :1]).any(axis=1)  # for each code


def _by_side(text: str | Texts) -> list[str | None]:
    if isinstance(text, str):
        return [text] * 6
    clear = [own or text.otherwise for own in (text.low, text.high, text.missing, None)]
    return [*clear, text.otherwise or text.low, text.otherwise or text.high]


class Sides:
    """On which side of the background each player's input lies."""

    def __init__(self, model: Model, fill: Fill) -> None:
        if fill.rows is None:
            raise JobRefused("texts for `low` and `high` need a background, and the path_dependent fill has none.")
        self._feature = np.unique(fill.players.of, return_index=True)[1]
        self._alone = np.bincount(fill.players.of) == 1
        self.has_sides = self._alone & ~model.encoder.coded(fill.rows)[self._feature]
        present = [column[~np.isnan(column)] for column in fill.rows.values.T[self._feature]]
        self._median = np.array([np.median(column) if len(column) else np.nan for column in present])
        with np.errstate(invalid="ignore"):
            self._mean = np.array([column.mean(dtype=float) if len(column) else np.nan for column in present])

    def of(self, inputs: np.ndarray, row: np.ndarray, player: np.ndarray) -> np.ndarray:
        """An input at the median goes by the mean, so that 0 is low where most rows have 0."""
        value, median = inputs[row, self._feature[player]], self._median[player]
        above_mean = value > self._mean[player]
        is_high = np.where(value == median, above_mean, value > median)
        side = np.select([is_high & above_mean, is_high, above_mean], [HIGH, BARELY_HIGH, BARELY_LOW], LOW)
        side = np.where(self.has_sides[player] & ~np.isnan(median), side, OTHERWISE)
        return np.where(np.isnan(value) & self._alone[player], MISSING, side)
