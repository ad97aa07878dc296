"""Explain one batch of rows, and check every row against the model's own library."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.config.job import MethodSpec
from shapjobs.errors import JobRefused, RunFailed, listed
from shapjobs.games.fill import Fill
from shapjobs.models.base import Model
from shapjobs.models.columns import as_numbers
from shapjobs.solvers.choose import choose_solver
from shapjobs.solvers.credits import Credits
from shapjobs.stopwatch import Stopwatch


@dataclass(frozen=True)
class Explained:
    kept: np.ndarray  # the positions in the batch of the rows that were explained
    credits: Credits
    problems: dict[int, str]  # why each of the others was set aside


class Explainer:
    def __init__(self, model: Model, fill: Fill, method: MethodSpec) -> None:
        self.model, self.fill, self.players = model, fill, model.features
        self.solver, self.reason = choose_solver(model, fill, method)

    def explain(self, table: pa.Table, watch: Stopwatch) -> Explained:
        with watch.timing("convert"):
            rows = self.model.encode(table)
            problems = rows.problems
            kept = np.delete(np.arange(len(rows)), list(problems))
            rows = rows.take(kept) if problems else rows
        if not len(rows):
            return Explained(kept, Credits.none(len(self.model.outputs), len(self.players)), problems)
        with watch.timing("predict"):
            prediction = self.model.predict(rows)
        with watch.timing("solve"):
            credits = self.solver.solve(rows, prediction)
        with watch.timing("check"):
            _check_sums(credits)
            self._check_stored_score(table, kept, prediction)
        return Explained(kept, credits, problems)

    def _check_stored_score(self, table: pa.Table, kept: np.ndarray, prediction: np.ndarray) -> None:
        """Production may have stored the raw score or what the library turns it into."""
        if (wanted := self.model.spec.must_match) is None:
            return
        outputs = self.model.outputs
        if len(outputs) > 1 and wanted.output not in outputs:
            raise JobRefused(f"model.must_match.output must say which output is stored: {listed(outputs)}.")
        output = outputs.index(str(wanted.output)) if len(outputs) > 1 else 0
        stored = as_numbers(table[wanted.column], wanted.column)[kept]
        forms = [form[:, output] for form in (prediction, self.model.probability(prediction)) if form is not None]
        agrees = [np.abs(form - stored) <= wanted.tolerance * np.maximum(1, np.abs(form)) for form in forms]
        closest = int(np.argmax([rows.sum() for rows in agrees]))
        if not agrees[closest].all():
            row = np.argmin(agrees[closest])
            raise RunFailed(
                f"model.must_match: column {wanted.column!r} holds {stored[row]:.7g} where this model gives "
                f"{forms[closest][row]:.7g}. The rows were scored by another model or from other inputs."
            )


def _check_sums(credits: Credits) -> None:
    total = credits.base_value + credits.values.sum(axis=2, dtype=np.float64)
    wrong = ~(np.abs(total - credits.prediction) <= credits.tolerance)  # written so that NaN is wrong
    if wrong.any():
        raise RunFailed(
            f"a row's attributions add up to {total[wrong][0]:.9g}, but the model's own library predicts "
            f"{credits.prediction[wrong][0]:.9g}. shapjobs has misread this model: please report it."
        )
