"""The one explainer: rows in, checked attributions and reasons out."""

import copy
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import unwrapped
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.config.settings import ExplainerSettings
from shapjobs.errors import JobRefused, ModelRaised
from shapjobs.explainer.after_step import AfterStep
from shapjobs.explainer.checks import REPEATED_ROWS, Checks
from shapjobs.explainer.reasons import RankedReasons, ReasonCodes
from shapjobs.games.fill import bind_fill
from shapjobs.games.fits import Fits
from shapjobs.models.encoding.row_hashes import row_hashes
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.solvers.attributions import Attributions, Solver

if TYPE_CHECKING:
    from shapjobs.explainer.labels import LossLabels

Answer = TypeVar("Answer")

REBUILT_ROWS = 4096  # of the background
FLOAT32_MAX = float(np.finfo(np.float32).max)
ON_MIXTURES = " on a mixture of this row and the fill"


@dataclass(frozen=True)
class Explained:
    kept: np.ndarray  # the positions in the table of the rows that were explained
    attributions: Attributions
    problems: dict[int, str]  # why each of the others was rejected
    inputs: np.ndarray  # (rows, features), of the rows explained and as the model read them
    table: pa.Table  # of all the rows, with the columns that the model read
    reasons: RankedReasons | None = None


class _Prepared(NamedTuple):
    solver: Solver
    reason: str
    checks: Checks
    must_repeat: bool  # whether the model might answer differently for the same row
    labels: "LossLabels | None"


class Explainer:
    """A model, a fill and a solver. Using it changes nothing in it, so threads can share it.

    Making one binds the fill, which is quick and gives the ids. The solver is prepared once, when it is first needed.
    """

    def __init__(
        self,
        model: Model,
        fill_table: pa.Table | None,
        settings: ExplainerSettings,
        *,
        frame: Any = None,
        source: str = "",
        fits: Fits | None = None,
    ) -> None:
        """`fill_table` comes from `fill_rows`. `frame` is the user's own of those rows, and `source` names them."""
        self.whole = model  # whose features are the columns to read. After a step, `model` is only the rest of it
        self._step: AfterStep | None = None
        if settings.players.after_step:
            self._step = AfterStep(model, settings.players.after_step, fill_table, frame)
            model = self._step.model
            fill_table, frame, _ = self._step.fill or (None, None, None)
        self.model, self.fill = bind_fill(settings, model, fill_table, frame, source)
        self.settings = settings
        self.players = self.fill.players.names
        self.reasons = ReasonCodes(settings.reasons, self.players, self.model.reported) if settings.reasons else None
        self.fits = fits or Fits()
        self._lock = threading.Lock()
        self._ready: _Prepared | None = None

    def against(self, background_rows: np.ndarray) -> Self:
        """Another explainer, with only those rows of this one's background and without interactions."""
        assert self.fill.rows is not None
        other = copy.copy(self)
        rows = self.fill.rows.take(background_rows)
        other.fill = replace(self.fill, rows=rows, predictions=self.fill.predictions[background_rows], pairs=False)
        other.fits = Fits()
        other._ready = None
        return other

    def prepare(self) -> _Prepared:
        with self._lock:
            self._ready = self._ready or self._prepare()
            return self._ready

    @property
    def solver(self) -> Solver:
        return self.prepare().solver

    def _prepare(self) -> _Prepared:
        from shapjobs.explainer.labels import LossLabels  # these are slow to import
        from shapjobs.solvers.choose import choose_solver

        fill, method = self.fill, self.settings.method
        if fill.rows is not None and not self.model.sums_trees:
            Checks(self.model, fill).repeatable(fill.rows, fill.predictions)
        try:
            solver, reason, model = choose_solver(self.model, fill, method, self.fits)
            checks = Checks(model, fill)
            if fill.rows is not None and _asks_the_model(solver):
                checks.rebuilt(fill.rows.take(slice(REBUILT_ROWS)), fill.predictions[:REBUILT_ROWS])
        except ModelRaised as error:
            raise JobRefused(f"on a mixture of background rows, {error}") from None
        labels = LossLabels(model, method.target_std_error) if model.spec.label_column else None
        return _Prepared(solver, reason, checks, not model.sums_trees, labels)

    def check_types(self, table: pa.Table) -> None:
        """Refuse columns that the model cannot take."""
        table = unwrapped(table)
        self.model.encoder.encode(self._step.apply(table, None).table if self._step else table, self.fill.rows)

    def explain(
        self,
        table: pa.Table,
        *,
        frame: Any = None,
        watch: Stopwatch | None = None,
        as_float32: bool = False,
        scored: bool = True,
    ) -> Explained:
        """Any number of rows. `frame` is the user's own of the same rows.

        With `as_float32`, rows whose values float32 cannot hold are rejected. Rows that were not `scored` by this
        model are not held to `must_match`.
        """
        watch = watch or Stopwatch()
        step = self.solver.batch_rows
        largest = FLOAT32_MAX if as_float32 else np.inf
        batches = {}
        for start in range(0, max(len(table), 1), step):
            own = None if frame is None else frame.iloc[start : start + step]
            batches[start] = self._explain_batch(table.slice(start, step), own, watch, largest, scored)
        explained = _joined(batches)
        if not self.reasons:
            return explained
        with watch.timing("write"):
            values, errors = explained.attributions.values, explained.attributions.errors
            output = self.reasons.output
            reasons = self.reasons.of(values[:, output], None if errors is None else errors[:, output])
        return replace(explained, reasons=reasons)

    def _explain_batch(self, table: pa.Table, own: Any, watch: Stopwatch, largest: float, scored: bool) -> Explained:
        """Each step adds the rows that it cannot serve to `problems`, and the later steps leave those out."""
        solver, _, checks, _, labels = self.prepare()
        with watch.timing("convert"):
            table = unwrapped(table)
            table, own, problems = self._step.apply(table, own) if self._step else (table, own, {})
            rows = self.model.encoder.encode(table, self.fill.rows)
            problems = rows.problems | problems
            solver.screen(rows, problems)
            own_labels = labels.read(table, problems) if labels else np.zeros(0)
            if _asks_the_model(solver):
                rows = replace(rows, keys=row_hashes(table.select(self.model.features)))
            given = replace(rows, given=self.model.encoder.as_given(table, rows, own))
        with watch.timing("predict"):
            prediction = self._predict(given, problems)
            self._check_predictions(given, own, prediction, _sound(rows, problems))
        with watch.timing("solve"):
            attributions = self._solve(rows, prediction, problems, largest)
        with watch.timing("check"):
            kept = _sound(rows, problems)
            if len(problems) > len(rows.problems):
                checks.available()
            checks.sums(attributions)
            if scored and len(kept) and self._has_stored_scores:
                checks.stored_scores(table.take(kept), given.take(kept), attributions.prediction)
            if labels:
                attributions = labels.own(attributions, own_labels[kept])
        inputs = _comparable(rows)
        return Explained(kept, attributions, problems, inputs[kept] if problems else inputs, table)

    @property
    def _has_stored_scores(self) -> bool:
        return any(spec and spec.must_match for spec in (self.model.spec, self.model.spec.minus))

    def _check_predictions(self, rows: Rows, own: Any, prediction: np.ndarray, sound: np.ndarray) -> None:
        prepared = self.prepare()
        if prepared.must_repeat and len(sound):
            prepared.checks.repeatable(rows.take(sound[:REPEATED_ROWS]), prediction[sound])
        if own is not None and rows.given is not None and not own.dtypes.equals(rows.given.dtypes):
            own = own.assign(**{name: rows.given[name].array for name in self.model.spec.levels})  # as the job asks
            prepared.checks.as_passed(replace(rows, given=own), prediction, sound)

    def _predict(self, rows: Rows, problems: dict[int, str]) -> np.ndarray:
        prediction = np.zeros((len(rows), len(self.model.outputs)))
        for chosen, scores in self._by_halves(lambda some, _: self.model.predict(some), rows, problems):
            prediction[chosen] = scores
        for row in np.flatnonzero(~np.isfinite(prediction).all(axis=1)):
            problems[int(row)] = "the model returned NaN or infinity"
        return prediction

    def _solve(self, rows: Rows, prediction: np.ndarray, problems: dict[int, str], largest: float) -> Attributions:
        def solve(some: Rows, chosen: np.ndarray) -> Attributions:
            if _asks_the_model(self.solver):
                self.prepare().checks.rebuilt(some, prediction[chosen])
            with np.errstate(over="ignore", invalid="ignore"):
                return self.solver.solve(some, prediction[chosen])

        parts = []
        for chosen, attributions in self._by_halves(solve, rows, problems, ON_MIXTURES):
            faults = self._faults(attributions, largest)
            problems |= {int(chosen[row]): fault for row, fault in faults.items()}
            parts.append(attributions.take(np.delete(np.arange(len(chosen)), list(faults))) if faults else attributions)
        return (
            Attributions.join(parts)
            if parts
            else Attributions.none(len(self.model.outputs), len(self.players), self.fill.pairs)
        )

    def _faults(self, attributions: Attributions, largest: float) -> dict[int, str]:
        """Sums of a row's values are stored too, so each must leave room for the others."""
        too_large = "its attributions are too large for float32 (model.points can scale them down)"
        no_number = f"the model returned NaN or infinity{ON_MIXTURES}" if _asks_the_model(self.solver) else too_large
        faults: dict[int, str] = {}
        limit = largest / len(self.players)
        for amounts in (attributions.values, attributions.errors, attributions.pairs, attributions.pair_errors):
            if amounts is not None and not max(amounts.max(initial=0), -amounts.min(initial=0)) < limit:
                sizes = np.abs(amounts).max(axis=(1, 2))
                for row in np.flatnonzero(~(sizes < limit)):
                    faults.setdefault(int(row), too_large if np.isfinite(sizes[row]) else no_number)
        return faults

    def _by_halves(
        self, ask: Callable[[Rows, np.ndarray], Answer], rows: Rows, problems: dict[int, str], context: str = ""
    ) -> Iterator[tuple[np.ndarray, Answer]]:
        """Answers for the rows without problems, in order. Halving a batch that raises finds the rows to blame."""
        pending = [_sound(rows, problems)]
        failed_once = set()
        while pending:
            chosen = pending.pop()
            try:
                if len(chosen):
                    yield chosen, ask(rows if len(chosen) == len(rows) else rows.take(chosen), chosen)
            except ModelRaised as error:
                if len(chosen) > 1:
                    pending += reversed(np.array_split(chosen, 2))
                elif (row := int(chosen[0])) in failed_once:
                    problems[row] = f"{error}{context}"
                else:
                    self.prepare().checks.available()
                    failed_once.add(row)
                    pending.append(chosen)


def _asks_the_model(solver: Solver) -> bool:
    """Then a row's values add up to whatever prediction they are given, and their sum checks nothing."""
    return solver.method not in ("tree", "additive")


def _joined(batches: dict[int, Explained]) -> Explained:
    """By the position of each one's first row."""
    if len(batches) == 1:
        return batches[0]
    solved = [batch.attributions for batch in batches.values() if len(batch.kept)]
    return Explained(
        kept=np.concatenate([start + batch.kept for start, batch in batches.items()]),
        attributions=Attributions.join(solved or [batches[0].attributions]),
        problems={start + row: why for start, batch in batches.items() for row, why in batch.problems.items()},
        inputs=np.concatenate([batch.inputs for batch in batches.values()]),
        table=pa.concat_tables([batch.table for batch in batches.values()], promote_options="permissive"),
    )


def _sound(rows: Rows, problems: dict[int, str]) -> np.ndarray:
    return np.delete(np.arange(len(rows)), list(problems))


def _comparable(rows: Rows) -> np.ndarray:
    """The inputs, with a hash in place of each code that may mean another level in another batch."""
    growing = [(i, codec.levels) for i, codec in enumerate(rows.codecs) if codec.levels is not None]
    values = rows.values.copy(order="K") if growing else rows.values
    for i, levels in growing:
        hashes = np.append(row_hashes(pa.table({"level": levels})) >> np.uint64(11), np.nan)
        values[:, i] = hashes[np.nan_to_num(values[:, i], nan=-1).astype(np.int64)]
    return values
