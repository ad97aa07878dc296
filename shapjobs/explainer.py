"""Explain one batch of rows, and check every row against the model's own library."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shapjobs.config.job import MethodSpec
from shapjobs.errors import JobRefused, ModelRaised, RunFailed, listed, misread
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.models.base import Model, Rows
from shapjobs.models.columns import as_numbers
from shapjobs.models.identity import row_hashes
from shapjobs.solvers.choose import choose_solver
from shapjobs.solvers.credits import Credits
from shapjobs.stopwatch import Stopwatch

Answer = TypeVar("Answer")

REPEATED_ROWS = 16
ON_MIXTURES = " on a mixture of this row and the fill"


@dataclass(frozen=True)
class Explained:
    kept: np.ndarray  # the positions in the batch of the rows that were explained
    credits: Credits
    problems: dict[int, str]  # why each of the others was set aside
    inputs: np.ndarray  # (rows, features), of the rows explained and as the model read them


class Explainer:
    def __init__(self, model: Model, fill: Fill, method: MethodSpec, fits: Fits | None = None) -> None:
        self.model, self.fill, self.players, self.fits = model, fill, fill.players.names, fits or Fits()
        if not model.sums_trees and fill.rows is not None:
            self._check_repeatable(fill.rows, fill.predictions)
        try:
            self.solver, self.reason = choose_solver(model, fill, method, self.fits)
        except ModelRaised as error:
            raise JobRefused(f"on a mixture of background rows, {error}") from None

    def explain(self, table: pa.Table, watch: Stopwatch) -> Explained:
        with watch.timing("convert"):
            rows = self.model.encode(table, self.fill.rows)
            problems = dict(rows.problems)
            self.solver.screen(rows, problems)
            if self.solver.method not in ("tree", "additive"):
                rows = replace(rows, keys=row_hashes(table.select(self.model.features)))
        with watch.timing("predict"):
            prediction = self._predict(rows, problems)
            if not self.model.sums_trees and len(sound := _sound(rows, problems)):
                self._check_repeatable(rows.take(sound), prediction[sound])
        with watch.timing("solve"):
            credits = self._solve(rows, prediction, problems)
        with watch.timing("check"):
            kept = _sound(rows, problems)
            self._check_sums(credits)
            if self.model.spec.must_match and len(kept):
                self._check_stored_score(table.take(kept), rows.take(kept), credits.prediction)
        return Explained(kept, credits, problems, rows.values[kept] if problems else rows.values)

    def _predict(self, rows: Rows, problems: dict[int, str]) -> np.ndarray:
        prediction = np.zeros((len(rows), len(self.model.outputs)))
        for chosen, scores in _by_halves(lambda some, _: self.model.predict(some), rows, problems):
            prediction[chosen] = scores
        for row in np.flatnonzero(~np.isfinite(prediction).all(axis=1)):
            problems[int(row)] = "the model returned NaN or infinity"
        return prediction

    def _solve(self, rows: Rows, prediction: np.ndarray, problems: dict[int, str]) -> Credits:
        def solve(some: Rows, chosen: np.ndarray) -> Credits:
            return self.solver.solve(some, prediction[chosen])

        parts = []
        for chosen, credits in _by_halves(solve, rows, problems, ON_MIXTURES):
            finite = np.isfinite(credits.total).all(axis=1)
            if credits.pair_errors is not None:
                finite &= np.isfinite(np.asarray(credits.pairs)).all(axis=(1, 2))
            problems |= dict.fromkeys(chosen[~finite].tolist(), f"the model returned NaN or infinity{ON_MIXTURES}")
            parts.append(credits if finite.all() else credits.take(finite))
        return (
            Credits.join(parts) if parts else Credits.none(len(self.model.outputs), len(self.players), self.fill.pairs)
        )

    def _check_repeatable(self, rows: Rows, prediction: np.ndarray) -> None:
        """Ask again for a few rows, in another order and other company."""
        again = np.arange(len(rows))[:REPEATED_ROWS][::-1][: max(len(rows) - 1, 1)]
        again = np.r_[again, again[:1]]
        first, second = prediction[again], self.model.predict(rows.take(again))
        differs = ~(np.abs(first - second) <= max(100 * self.model.jitter, 1e-6) * np.abs(prediction).max())
        if differs.any():
            raise JobRefused(
                f"the model answers differently for the same row: {first[differs][0]:.9g}, then "
                f"{second[differs][0]:.9g}. Turn off what is random in it, and what depends on the other rows."
            )

    def _check_sums(self, credits: Credits) -> None:
        wrong = ~(np.abs(credits.total - credits.prediction) <= credits.tolerance)
        if wrong.any():
            raise misread(credits.total[wrong][0], credits.prediction[wrong][0])

    def _check_stored_score(self, table: pa.Table, rows: Rows, prediction: np.ndarray) -> None:
        """Production may have stored the raw score or what the library turns it into."""
        wanted, outputs = self.model.spec.must_match, self.model.outputs
        assert wanted is not None
        if len(outputs) > 1 and wanted.output not in outputs:
            raise JobRefused(f"model.must_match.output must say which output is stored: {listed(outputs)}.")
        output = outputs.index(str(wanted.output)) if len(outputs) > 1 else 0
        stored = as_numbers(table[wanted.column], wanted.column)

        def differs(scores: np.ndarray) -> np.ndarray:
            return ~(np.abs(scores - stored) <= wanted.tolerance * np.maximum(1, np.abs(scores)))

        scores = prediction[:, output]
        if differs(scores).any():
            others = [self.model.score(rows, linked)[:, output] for linked in (False, True)]
            forms = [scores, self.model.scale.from_points(scores), *others]
            scores = min(forms, key=lambda form: (differs(form).sum(), np.nansum(np.abs(form - stored))))
        for row in np.flatnonzero(differs(scores)):
            raise RunFailed(
                f"model.must_match: column {wanted.column!r} holds {stored[row]:.7g} where this model gives "
                f"{scores[row]:.7g}. The rows were scored by another model or from other inputs."
            )


def _sound(rows: Rows, problems: dict[int, str]) -> np.ndarray:
    return np.delete(np.arange(len(rows)), list(problems))


def _by_halves(
    ask: Callable[[Rows, np.ndarray], Answer], rows: Rows, problems: dict[int, str], context: str = ""
) -> Iterator[tuple[np.ndarray, Answer]]:
    """Answers for the rows without problems, in order. Halving a batch that raises finds the rows to blame."""
    pending = [_sound(rows, problems)]
    while pending:
        chosen = pending.pop()
        try:
            if len(chosen):
                yield chosen, ask(rows if len(chosen) == len(rows) else rows.take(chosen), chosen)
        except ModelRaised as error:
            if len(chosen) == 1:
                problems[int(chosen[0])] = f"{error}{context}"
            else:
                pending += reversed(np.array_split(chosen, 2))
