"""Ranks reason codes, which say what counted most against each row.

A code's harm is the sum of its players' attributions, signed so that it is positive where it counts against the row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.common.filters import passes
from shapjobs.common.reason_counts import ReasonCounts
from shapjobs.common.text import Z
from shapjobs.config.reasons import Code, ReasonsSpec
from shapjobs.errors import JobRefused, listed, refuse_unknown

GROUPED = " A feature in one of players.groups goes by the group's name."
NOISE = 1e-6  # A harm below this share of the sum of a row's absolute values may be float32's rounding.


class RankedReasons(NamedTuple):
    """Holds the reasons of some rows. The first six fields have an entry for each reason of each row."""

    row: np.ndarray
    rank: np.ndarray
    code: np.ndarray
    text: np.ndarray  # an index into `ReasonCodes.texts`
    value: np.ndarray
    close_call: np.ndarray
    output: np.ndarray  # (rows,): the index of the output that the row's reasons are for
    selected: np.ndarray  # (rows,)
    hidden: np.ndarray  # (rows,): whether `exclude` hid what would have been one of its reasons
    swapped: np.ndarray  # (rows,): 1 if only the model selects the row, -1 if only model.minus does, or else 0

    @classmethod
    def join(cls, parts: Sequence["RankedReasons"]) -> "RankedReasons":
        starts = np.cumsum([0, *(len(part.selected) for part in parts)])
        shifted = (part._replace(row=part.row + start) for part, start in zip(parts, starts, strict=False))
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))


class ReasonCodes:
    """Sums attributions into the job's codes, and ranks those by how much they count against a row."""

    def __init__(self, spec: ReasonsSpec, players: Sequence[str], outputs: Sequence[str]) -> None:
        code_of = {name: code for code, entry in spec.codes.items() for name in entry.features}
        _check_names(spec, code_of, players, outputs)
        self._is_eligible = np.array([not {name, code_of.get(name)} & set(spec.exclude) for name in players])
        self.uncoded = [
            name
            for name, is_eligible in zip(players, self._is_eligible, strict=True)
            if is_eligible and name not in code_of
        ]
        if spec.require_codes and self.uncoded:
            raise JobRefused(
                f"reasons.require_codes: {listed(self.uncoded)} would be a reason under the column's own name. "
                "Add each to reasons.codes or to reasons.exclude."
            )
        self.spec = spec
        self.players = players
        self.outputs = outputs
        self.sign = 1 if spec.adverse == "higher" else -1
        codes, self.code_of = np.unique([code_of.get(name, name) for name in players], return_inverse=True)
        self.codes: list[str] = codes.tolist()
        self._order = np.argsort(self.code_of, kind="stable")
        self._starts = np.flatnonzero(np.diff(self.code_of[self._order], prepend=-1))
        by_code = [spec.codes.get(name, Code(text=name, features=[name])).texts(name) for name in self.codes]
        self.texts = list(dict.fromkeys(text for texts in by_code for text in texts))
        self.number_of = {text: index for index, text in enumerate(self.texts)}.__getitem__
        self._neutral_texts = np.array([self.number_of(texts[0]) for texts in by_code], np.int32)
        self._text_array = pa.array(self.texts, pa.string())

    def selected(self, prediction: np.ndarray, table: pa.Table | None) -> np.ndarray:
        """Mark the rows that get reasons, from their predictions. Only `when.filters` needs their input."""
        when = self.spec.when
        if not when:
            return np.ones(len(prediction), np.bool_)
        return when.passes(prediction) & (passes(table, when.filters) if when.filters else True)

    def harms(self, values: np.ndarray) -> np.ndarray:
        """Sum the players' values into each code's harm, which is positive where it counts against the row."""
        return self.sign * self._sum_by_code(values * self._is_eligible)

    def floors(self, values: np.ndarray) -> np.ndarray:
        """Return, as (rows, 1), what a harm must exceed to be a reason."""
        least = np.nextafter(np.float32(self.spec.min_value), np.float32(0))
        return np.maximum(self.floor_of_noise(values)[:, None], least)

    def floor_of_noise(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the change of its score that rounding alone may make."""
        return NOISE * np.abs(values).sum(axis=1, dtype=np.float64)

    def ranked(self, harms: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """Return the indices of each row's most harmful codes, as (rows, top), padded with -1. Ties go by name."""
        remaining = harms.copy()
        rows = np.arange(len(harms))
        order = np.empty((len(harms), min(self.spec.top, harms.shape[1])), np.int32)
        for rank in range(order.shape[1]):
            worst = remaining.argmax(axis=1)
            order[:, rank] = np.where(remaining[rows, worst] > floors[:, 0], worst, -1)
            remaining[rows, worst] = -np.inf
        return order

    def of(
        self, values: np.ndarray, errors: np.ndarray | None, selected: np.ndarray, output: np.ndarray
    ) -> RankedReasons:
        """Rank the reasons of the selected rows, and give each reason its code's neutral text.

        `values` and `errors` are (rows, players), for the output `output[i]` of each row i. The values are rounded to
        float32, as they are stored, so that a table that is rebuilt from the stored values is the same.
        """
        chosen = np.flatnonzero(selected)
        subset = slice(None) if len(chosen) == len(selected) else chosen
        values = values[subset].astype(np.float32, copy=False)
        harms, floors = self.harms(values), self.floors(values)
        order = self.ranked(harms, floors)
        row, rank = np.nonzero(order >= 0)
        code = order[row, rank]
        close = np.zeros(len(row), np.bool_)
        if errors is not None:
            close = self._close_calls(harms, self._half_widths(errors[subset]), floors, order)[row, rank]
        hidden = np.zeros(len(selected), np.bool_)
        hidden[subset] = self._has_hidden_reason(values, floors, order)
        text = self._neutral_texts[code]
        value = (self.sign * harms[row, code]).astype(np.float32)
        return RankedReasons(
            chosen[row], rank + 1, code, text, value, close, output, selected, hidden, np.zeros(len(selected), np.int8)
        )

    def in_doubt(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Say whether more samples might change a row's reasons or their order."""
        harms, floors, half_widths = self.harms(values), self.floors(values), self._half_widths(errors)
        order = self.ranked(harms, floors)
        might_join = (order[:, -1] < 0) & ((harms <= floors) & (harms + half_widths > floors)).any(axis=1)
        return (self._close_calls(harms, half_widths, floors, order) & (order >= 0)).any(axis=1) | might_join

    def columns(self, reasons: RankedReasons) -> dict[str, np.ndarray | pa.Array]:
        """Return the columns of the `reasons` table."""
        output = reasons.output[reasons.row].astype(np.int32)
        return {
            "output": pa.DictionaryArray.from_arrays(output, pa.array(self.outputs)),
            "rank": reasons.rank,
            "code": pa.DictionaryArray.from_arrays(reasons.code, pa.array(self.codes)),
            "text": pa.DictionaryArray.from_arrays(reasons.text, self._text_array),
            "value": reasons.value,
            "close_call": reasons.close_call,
        }

    def counts(self, reasons: RankedReasons) -> ReasonCounts:
        per_row = np.bincount(reasons.row, minlength=len(reasons.selected))[reasons.selected]
        return ReasonCounts(
            selected=len(per_row),
            fewer=int(((per_row > 0) & (per_row < self.spec.top)).sum()),
            none=int((per_row == 0).sum()),
            close_calls=len(np.unique(reasons.row[reasons.close_call])),
            hidden=int(reasons.hidden.sum()),
            swapped_in=int((reasons.swapped > 0).sum()),
            swapped_out=int((reasons.swapped < 0).sum()),
        )

    def most_adverse(self, code: int, values: np.ndarray) -> np.ndarray:
        """Return this code's player that counts most against each row. `values` is (rows, players)."""
        players = np.flatnonzero((self.code_of == code) & self._is_eligible)
        return players[(self.sign * values[:, players].astype(np.float32)).argmax(axis=1)]

    def _sum_by_code(self, amounts: np.ndarray) -> np.ndarray:
        """Sum the players of each code, one at a time, so that a row's sums do not depend on its batch."""
        sums = np.ascontiguousarray(amounts.T[self._order[self._starts]])
        for player in np.delete(self._order, self._starts) if len(self._starts) < len(self._order) else ():
            sums[self.code_of[player]] += amounts[:, player]
        return np.ascontiguousarray(sums.T)

    def _half_widths(self, errors: np.ndarray) -> np.ndarray:
        """Return the half-width of each code's interval. Its players' errors are added, as they may be correlated."""
        return Z * self._sum_by_code(errors.astype(np.float32, copy=False) * self._is_eligible)

    def _close_calls(
        self, harms: np.ndarray, half_widths: np.ndarray, floors: np.ndarray, order: np.ndarray
    ) -> np.ndarray:
        """Mark the reasons whose interval overlaps that of another code, or includes the floor."""
        close = np.zeros(order.shape, np.bool_)
        rows = np.arange(len(harms))
        for rank, code in enumerate(order.T):
            harm, half_width = harms[rows, code], half_widths[rows, code]
            overlaps = np.abs(harms - harm[:, None]) < half_widths + half_width[:, None]
            overlaps[rows, code] = harm - floors[:, 0] < half_width
            close[:, rank] = overlaps.any(axis=1)
        return close

    def _has_hidden_reason(self, values: np.ndarray, floors: np.ndarray, order: np.ndarray) -> np.ndarray | bool:
        """Say for each row whether `exclude` has kept out a code that would have been among its reasons."""
        if self._is_eligible.all():
            return False
        without_exclude = self.ranked(self.sign * self._sum_by_code(values), floors)
        has_excluded_player = np.isin(without_exclude, self.code_of[~self._is_eligible])
        return (has_excluded_player & (without_exclude[:, :, None] != order[:, None]).all(axis=2)).any(axis=1)


def _check_names(spec: ReasonsSpec, code_of: dict[str, str], players: Sequence[str], outputs: Sequence[str]) -> None:
    if len(outputs) > 1 and spec.output not in outputs and not spec.predicted_class:
        unknown = "" if spec.output is None else f" The model has no {spec.output!r}."
        raise JobRefused(
            f"reasons.output must say which output they are for: {listed(outputs)}.{unknown} For each row's own "
            "likeliest class, write `predicted_class: true` in its place."
        )
    refuse_unknown(code_of, players, "reasons.codes: there is no feature or group", GROUPED)
    clashes = sorted((set(players) - code_of.keys()) & spec.codes.keys())
    if clashes:
        raise JobRefused(f"reasons.codes: {clashes[0]!r} is also a feature that has no code. Rename the code.")
    refuse_unknown(spec.exclude, [*players, *spec.codes], "reasons.exclude: there is no feature or code", GROUPED)
