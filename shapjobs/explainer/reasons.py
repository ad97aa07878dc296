"""Reason codes: what counted most against each row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapjobs.config.monitoring import ReasonsSpec
from shapjobs.errors import JobRefused, listed, refuse_unknown

GROUPED = " A feature in one of players.groups goes by the group's name."


class RankedReasons(NamedTuple):
    """One line for each reason of each row."""

    row: np.ndarray
    columns: dict[str, np.ndarray | pa.Array]


class ReasonCodes:
    def __init__(self, spec: ReasonsSpec, players: Sequence[str], outputs: Sequence[str]) -> None:
        if len(outputs) > 1 and spec.output not in outputs:
            raise JobRefused(f"reasons.output must say which output they are for: {listed(outputs)}.")
        code_of = {name: code for code, entry in spec.codes.items() for name in entry.features}
        refuse_unknown(code_of, players, "reasons.codes: there is no feature or group", GROUPED)
        clashes = sorted((set(players) - code_of.keys()) & spec.codes.keys())
        if clashes:
            raise JobRefused(f"reasons.codes: {clashes[0]!r} is also a feature that has no code. Rename the code.")
        refuse_unknown(spec.exclude, [*players, *spec.codes], "reasons.exclude: there is no feature or code", GROUPED)
        self._counts = np.array([not {name, code_of.get(name)} & set(spec.exclude) for name in players])
        self._spec = spec
        self._outputs = outputs
        self.output = outputs.index(str(spec.output)) if len(outputs) > 1 else 0
        self._sign = 1 if spec.adverse == "higher" else -1
        self._codes, self._code_of = np.unique([code_of.get(name, name) for name in players], return_inverse=True)
        self._texts = [spec.codes[code].text if code in spec.codes else code for code in self._codes.tolist()]

    def harms(self, values: np.ndarray) -> np.ndarray:
        """From (rows, outputs, players) to (rows, codes), positive where a code counts against the row."""
        return self._sign * self._by_code(values[:, self.output])

    def ranked(self, harms: np.ndarray) -> np.ndarray:
        """(rows, top) of codes, the worst first, and -1 where fewer are adverse. Ties go by the code's name."""
        left = harms.copy()
        rows = np.arange(len(harms))
        order = np.empty((len(harms), min(self._spec.top, harms.shape[1])), np.int32)
        for rank in range(order.shape[1]):
            worst = left.argmax(axis=1)
            order[:, rank] = np.where(left[rows, worst] > 0, worst, -1)
            left[rows, worst] = -np.inf
        return order

    def of(self, values: np.ndarray, errors: np.ndarray | None) -> RankedReasons:
        """From one output's (rows, players). They are rounded as they are stored, so a rebuilt table is the same."""
        values = values.astype(np.float32, copy=False)
        errors = None if errors is None else errors.astype(np.float32, copy=False)
        harms = self._sign * self._by_code(values)
        order = self.ranked(harms)
        row, rank = np.nonzero(order >= 0)
        code = order[row, rank]
        columns = {
            "output": pa.DictionaryArray.from_arrays(np.full(len(row), self.output, np.int32), pa.array(self._outputs)),
            "rank": rank + 1,
            "code": pa.DictionaryArray.from_arrays(code, pa.array(self._codes.tolist())),
            "text": pa.array(self._texts).dictionary_encode().take(code),
            "value": (self._sign * harms[row, code]).astype(np.float32),
            "close_call": self._close_calls(harms, errors, order)[row, rank],
        }
        return RankedReasons(row, columns)

    def _by_code(self, amounts: np.ndarray) -> np.ndarray:
        """An excluded feature adds nothing, so that it cannot be given as a reason through its code."""
        amounts = amounts if self._counts.all() else amounts * self._counts
        order = np.argsort(self._code_of, kind="stable")
        starts = np.flatnonzero(np.diff(self._code_of[order], prepend=-1))
        sums = np.ascontiguousarray(amounts.T[order[starts]])
        for player in np.delete(order, starts):
            sums[self._code_of[player]] += amounts[:, player]
        return np.ascontiguousarray(sums.T)

    def _close_calls(self, harms: np.ndarray, errors: np.ndarray | None, order: np.ndarray) -> np.ndarray:
        """Where a reason's interval meets another's, or zero. Errors are added, since they may be correlated."""
        close = np.zeros(order.shape, np.bool_)
        if errors is not None:
            reach = 1.96 * self._by_code(errors)
            rows = np.arange(len(harms))
            for rank, code in enumerate(order.T):
                own = harms[rows, code]
                own_reach = reach[rows, code]
                meets = np.abs(harms - own[:, None]) < reach + own_reach[:, None]
                meets[rows, code] = own < own_reach
                close[:, rank] = meets.any(axis=1)
        return close
