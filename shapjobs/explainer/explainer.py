"""Defines the one explainer, which turns rows into checked attributions and reasons."""

import copy
import threading
from dataclasses import replace
from enum import Flag, auto
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import FEW_ROWS, with_computable_types
from shapjobs.common.log import Stopwatch
from shapjobs.config.settings import ExplainerSettings
from shapjobs.errors import JobRefused, ModelRaised
from shapjobs.explainer.after_step import AfterStep
from shapjobs.explainer.bad_rows import ON_MIXTURES, by_halves, unfit_values, valid_indices
from shapjobs.explainer.checks import Checks
from shapjobs.explainer.classes import at_outputs, check_classes, likeliest, reasons_outputs, wanted_outputs
from shapjobs.explainer.explained import Explained, comparable_inputs, joined
from shapjobs.explainer.reasons import RankedReasons, ReasonCodes
from shapjobs.explainer.texts import ScoredRows, TextChooser
from shapjobs.games.fill import bind_fill
from shapjobs.games.fits import Fits
from shapjobs.models.encoding.row_hashes import row_hashes
from shapjobs.models.encoding.rows import Problem, Problems, Rows
from shapjobs.models.model import Model, Structure
from shapjobs.solvers.attributions import Attributions, InDoubt, Needs, Solver, scores_mixtures

if TYPE_CHECKING:
    from shapjobs.explainer.labels import LossLabels

DECODED_ROWS = 4096  # the most background rows that `Checks.check_decoding` is run on
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Use(Flag):
    """Describes the circumstances in which an explainer is used.

    They decide a few of its checks, and none of its values.
    """

    PLAIN = 0  # none of these
    FOR_TABLES = auto()  # its values are stored as float32, so a row with larger ones is rejected
    MAY_CHANGE = auto()  # the user holds the model's object too, and may fit it again
    # Latency matters. For a few rows, a booster predicts from the encoded numbers, since making a frame would take
    # longer than all the rest, and a pipeline's steps run only once if they can.
    ONLINE = auto()


class _Prepared(NamedTuple):
    """Holds the solver and its checks, which an explainer makes when they are first needed."""

    solver: Solver
    reason: str  # why this solver was chosen
    checks: Checks
    must_repeat: bool  # whether predictions are repeated, since the model might be random or depend on its batch
    labels: "LossLabels | None"
    structure: Structure | None  # None if the model has none, or if choosing the solver has discarded it


class Explainer:
    """Combines a model, a fill and a solver. Threads can share one.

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
        use: Use = Use.FOR_TABLES,
    ) -> None:
        """Bind a model to its fill.

        `fill_table` comes from `fill_rows`, `frame` is the user's own frame of those rows, and `source` names them.
        """
        self.whole = model  # Its features are the columns to read. With after_step, `model` is only its later steps.
        self.valid_row = None if fill_table is None else fill_table.take([0])  # a row that the model is known to accept
        self._step: AfterStep | None = None
        if settings.players.after_step:
            self._step = AfterStep(model, settings.players.after_step, fill_table, frame)
            model = self._step.model
            fill_table, frame, _ = self._step.fill or (None, None, None)
        self.model, self.fill = bind_fill(settings, model, fill_table, frame, source)
        self.settings = settings
        self.players = self.fill.players.names
        check_classes(settings, self.model)
        self.reasons = self._reason_codes()
        has_choices = self.reasons and self.reasons.spec.has_sided_texts
        self._texts = TextChooser(self.model, self.fill, self.reasons) if self.reasons and has_choices else None
        self.fits = fits or Fits()
        self.use = use
        self._lock = threading.Lock()
        self._ready: _Prepared | None = None

    def _reason_codes(self) -> ReasonCodes | None:
        spec = self.settings.reasons
        if self.settings.method.settle_reasons and self.model.spec.label_column:
            raise JobRefused("method.settle_reasons cannot be combined with output: loss. Remove it.")
        return ReasonCodes(spec, self.players, self.model.reported_outputs) if spec else None

    def against(self, background_rows: np.ndarray) -> Self:
        """Return another explainer, with only these rows of the background and without interactions."""
        assert self.fill.rows is not None
        other = copy.copy(self)
        rows = self.fill.rows.take(background_rows)
        other.fill = replace(self.fill, rows=rows, predictions=self.fill.predictions[background_rows], pairs=False)
        other.fits = Fits()
        other._ready = None
        return other

    def prepare(self) -> _Prepared:
        """Choose and prepare the solver, unless that has been done."""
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
        checks = Checks(self.model, fill)
        if fill.rows is not None and not self.model.sums_trees:
            checks.check_fill()
        try:
            solver, reason, model = choose_solver(self.model, fill, method, self.fits)
            checks = checks if model is self.model else Checks(model, fill)
            if fill.rows is not None and scores_mixtures(solver):
                checks.check_decoding(fill.rows.take(slice(DECODED_ROWS)), fill.predictions[:DECODED_ROWS])
        except ModelRaised as error:
            raise JobRefused(f"on a mixture of background rows, {error}") from None
        labels = LossLabels(model, method.target_std_error) if model.spec.label_column else None
        return _Prepared(solver, reason, checks, not model.sums_trees, labels, model.structure)

    def no_rows(self) -> Explained:
        """Return the result for no rows, which shows the columns of the tables."""
        none = Attributions.none(len(self.model.reported_outputs), len(self.players), self.fill.pairs)
        inputs = np.zeros((0, len(self.model.features)))
        no_indices = np.zeros(0, np.int64)
        reasons = self.reasons.of(none.values[:, 0], None, none.stopped_short, no_indices) if self.reasons else None
        return Explained(no_indices, none, {}, inputs, pa.table({}), reasons)

    def written_classes(self, prediction: np.ndarray) -> np.ndarray | None:
        """Return the indices of the classes that are written for each row, or None if all outputs are."""
        count = self.settings.top_classes
        return likeliest(prediction, self.model.spec, count) if count else None

    def reasons_outputs(self, codes: ReasonCodes, prediction: np.ndarray) -> np.ndarray:
        return reasons_outputs(codes.spec, self.model.reported_outputs, prediction, self.model.spec)

    def played(self, table: pa.Table) -> pa.Table:
        """Return the columns that the players are made of: the rows' own, or those that `after_step` gives."""
        table = with_computable_types(table)
        return self._step.apply(table, None).table if self._step else table

    def check_types(self, table: pa.Table) -> None:
        """Refuse columns that the model cannot take."""
        self.model.encoder.encode(self.played(table), self.fill.rows)

    def explain(
        self,
        table: pa.Table,
        *,
        frame: Any = None,
        watch: Stopwatch | None = None,
        scored: bool = True,
        with_reasons: bool = True,
    ) -> Explained:
        """Explain any number of rows, a batch at a time. `frame` is the user's own pandas frame of the same rows.

        Pass `scored=False` to skip the check of `must_match`, for rows whose stored scores are another model's.
        """
        watch = watch or Stopwatch()
        step = self.solver.batch_rows
        codes = self.reasons if with_reasons else None
        batches = {}
        for start in range(0, max(len(table), 1), step):
            part = frame if frame is None or len(table) <= step else frame.iloc[start : start + step]
            batches[start] = self._explain_batch(
                table.slice(start, step), part, watch, codes, scored_from=start if scored else None
            )
        return joined(batches)

    def _explain_batch(
        self, source: pa.Table, frame: Any, watch: Stopwatch, codes: ReasonCodes | None, scored_from: int | None
    ) -> Explained:
        """Encode, predict, solve, check and rank one batch.

        Each step adds the rows that it cannot serve to `problems`, and the later steps leave those out. `scored_from`
        is the index of the batch's first row among the caller's, or None if its stored scores are not to be checked.
        """
        ready = self.prepare()
        with watch.timing("convert"):
            source = with_computable_types(source)
            table, frame, problems = self._step.apply(source, frame) if self._step else (source, frame, {})
            rows = self.model.encoder.encode(table, self.fill.rows)
            problems = rows.problems | problems
            ready.solver.screen(rows, problems)
            labels = ready.labels.read(table, problems) if ready.labels else np.zeros(0)
            if scores_mixtures(ready.solver):
                rows = replace(rows, keys=row_hashes(table.select(self.model.features)))
            rows_with_frame = self._with_user_frame(table, rows, frame)
        with watch.timing("predict"):
            prediction = self._predict(rows_with_frame, problems)
            self._check_predictions(rows_with_frame, frame, prediction, valid_indices(rows, problems))
        with watch.timing("solve"):
            in_doubt = None
            if codes and self.settings.method.settle_reasons:
                valid = valid_indices(rows, problems)
                selected = np.zeros(len(rows), np.bool_)
                selected[valid] = self._select_rows(codes, source, rows_with_frame, valid, prediction[valid])[0]
                in_doubt = partial(_in_doubt, codes, selected, self.reasons_outputs(codes, prediction))
            attributions = self._solve(rows_with_frame, prediction, problems, in_doubt)
        with watch.timing("check"):
            kept = valid_indices(rows, problems)
            self._check_attributions(attributions, has_failures=len(problems) > len(rows.problems))
            if scored_from is not None and len(kept) and self._has_stored_scores:
                ready.checks.check_stored_scores(
                    table.take(kept), rows_with_frame.take(kept), attributions.prediction, scored_from + kept
                )
            if ready.labels:
                attributions = ready.labels.at_labels(attributions, labels[kept])
        inputs = comparable_inputs(rows)
        explained = Explained(kept, attributions, problems, inputs[kept] if problems else inputs, table)
        if not codes:
            return explained
        with watch.timing("write"):
            selections = self._select_rows(codes, source, rows_with_frame, kept, attributions.prediction)
            return replace(explained, reasons=self._rank_reasons(codes, explained, selections, rows, labels))

    def _check_attributions(self, attributions: Attributions, has_failures: bool) -> None:
        ready = self.prepare()
        if has_failures:
            ready.checks.check_available()
        # The sums of a solver that reads the model's structure would show a change by themselves.
        if len(attributions.values) and Use.MAY_CHANGE in self.use and scores_mixtures(ready.solver):
            ready.checks.check_unchanged()
        ready.checks.check_sums(attributions)

    def _rank_reasons(
        self, codes: ReasonCodes, explained: Explained, selections: list[np.ndarray], rows: Rows, labels: np.ndarray
    ) -> RankedReasons:
        """Rank the reasons and choose their texts. `selections` comes from `_select_rows`."""
        attributions, kept = explained.attributions, explained.kept
        output = self.reasons_outputs(codes, attributions.prediction)
        values, scores = at_outputs(attributions.values, output), at_outputs(attributions.prediction, output)
        errors = None if attributions.errors is None else at_outputs(attributions.errors, output)
        reasons = codes.of(values, errors, selections[0], output)
        reasons = reasons._replace(swapped=selections[0].astype(np.int8) - selections[-1])
        if not (self._texts and len(reasons.row)):
            return reasons
        table = explained.table
        if explained.problems:
            table, rows, labels = table.take(kept), rows.take(kept), labels[kept] if len(labels) else labels
        rounding = codes.floor_of_noise(values) + self.model.jitter * np.abs(scores)
        if not self.model.spec.label_column:
            rounding += at_outputs(self.model.rounding(rows, attributions.prediction), output)
        score_variants = partial(self._score_variants, output, labels)
        scored = ScoredRows(table, rows, values, scores, rounding, score_variants)
        return reasons._replace(text=self._texts.choose(reasons, scored))

    def _score_variants(
        self, output: np.ndarray, labels: np.ndarray, variants: Rows, origins: np.ndarray
    ) -> np.ndarray:
        """Score altered copies of the rows whose indices are `origins`. A copy that the model fails on gets NaN."""
        problems: Problems = {}
        prediction = self._predict(variants, problems)
        prediction[list(problems)] = np.nan
        loss = self.prepare().labels
        return at_outputs(loss.amounts_at_labels(prediction, labels[origins]) if loss else prediction, output[origins])

    def _with_user_frame(self, table: pa.Table, rows: Rows, frame: Any) -> Rows:
        """Return the rows with `user_frame` set to what the user's own code would pass to the model."""
        is_small_online = Use.ONLINE in self.use and len(rows) <= FEW_ROWS
        if is_small_online and not self.model.encoder.takes_frames:
            return rows
        # A solver that mixes rows decodes them from numbers, so the steps must run again to check the decoding.
        structure = self.prepare().structure
        run_once = is_small_online and structure and not (scores_mixtures(self.solver) or structure.margins.joint_reads)
        return replace(
            rows, user_frame=self.model.encoder.as_user_frame(table, rows, frame), made={} if run_once else None
        )

    def _select_rows(
        self, codes: ReasonCodes, source: pa.Table, rows: Rows, valid: np.ndarray, prediction: np.ndarray
    ) -> list[np.ndarray]:
        """Return masks of the `valid` rows that `reasons.when` selects.

        There is one mask, by `prediction`. For a difference with a cut-off there are two: by the first model's own
        score, and by that of model.minus.
        """
        source = source.take(valid) if codes.spec.filters and len(valid) < len(source) else source
        scores, spec = [prediction], self.model.spec
        if spec.minus and not spec.label_column and codes.spec.has_cut_off and len(valid):
            (first, its_rows), _ = self.model.predictor.user_models(self.model, rows.take(valid))
            challenger = first.predict(its_rows)
            scores = [challenger, challenger - prediction]
        output = self.reasons_outputs(codes, prediction)
        return [codes.selected(at_outputs(score, output), source) for score in scores]

    @property
    def _has_stored_scores(self) -> bool:
        return any(spec and spec.must_match for spec in (self.model.spec, self.model.spec.minus))

    def _check_predictions(self, rows: Rows, frame: Any, prediction: np.ndarray, valid: np.ndarray) -> None:
        """Check that the model is not random, and that converting the types of the user's frame changed nothing."""
        prepared = self.prepare()
        if prepared.must_repeat and len(valid):
            valid_rows = rows if len(valid) == len(rows) else rows.take(valid)
            prepared.checks.check_batch(valid_rows, prediction[valid], has_structure=prepared.structure is not None)
        if frame is not None and rows.user_frame is not None and not frame.dtypes.equals(rows.user_frame.dtypes):
            # Columns whose levels the job lists stay as we made them, since the job has asked for those types.
            frame = frame.assign(**{name: rows.user_frame[name].array for name in self.model.spec.levels})
            prepared.checks.check_as_passed(replace(rows, user_frame=frame), prediction, valid)

    def _predict(self, rows: Rows, problems: Problems) -> np.ndarray:
        """Predict the rows without problems by the model's own library, and note each row that it fails on."""
        prediction = np.zeros((len(rows), len(self.model.outputs)))
        for chosen, scores in by_halves(
            lambda part, _: self.model.predict(part), rows, problems, self.prepare().checks
        ):
            prediction[chosen] = scores
        for row in np.flatnonzero(~np.isfinite(prediction).all(axis=1)):
            problems[int(row)] = Problem("the model returned NaN or infinity", is_in_model=True)
        return prediction

    def _solve(
        self, rows_with_frame: Rows, prediction: np.ndarray, problems: Problems, in_doubt: InDoubt | None
    ) -> Attributions:
        """Return the attributions of the rows without problems, and note a problem for each row that fails here."""
        largest = FLOAT32_MAX if Use.FOR_TABLES in self.use else np.inf
        rows = replace(rows_with_frame, user_frame=None)

        def solve(part: Rows, chosen: np.ndarray) -> Attributions:
            if scores_mixtures(self.solver) and rows_with_frame.user_frame is not None:
                self.prepare().checks.check_decoding(part, prediction[chosen])
            wanted = wanted_outputs(self.settings, self.model, prediction[chosen])
            needs = Needs(wanted, in_doubt and partial(_in_doubt_among, chosen, in_doubt))
            with np.errstate(over="ignore", invalid="ignore"):
                return self.solver.solve(part, prediction[chosen], needs)

        parts = []
        for chosen, attributions in by_halves(solve, rows, problems, self.prepare().checks, ON_MIXTURES):
            faults = unfit_values(attributions, largest, scores_mixtures(self.solver))
            problems |= {int(chosen[row]): fault for row, fault in faults.items()}
            parts.append(attributions.take(np.delete(np.arange(len(chosen)), list(faults))) if faults else attributions)
        if not parts:
            return Attributions.none(len(self.model.outputs), len(self.players), self.fill.pairs)
        return Attributions.join(parts)


def _in_doubt(
    codes: ReasonCodes,
    selected: np.ndarray,
    output: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    """Mark which of the rows at `indices` get reasons that more samples might change."""
    return selected[indices] & codes.in_doubt(at_outputs(values, output[indices]), at_outputs(errors, output[indices]))


def _in_doubt_among(
    chosen: np.ndarray, in_doubt: InDoubt, indices: np.ndarray, values: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Call `in_doubt` for rows whose `indices` are into `chosen`, and not into the whole batch."""
    return in_doubt(chosen[indices], values, errors)
