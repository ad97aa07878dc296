"""What is worked out for a row before any draw: its margins' exact attributions, and the head's slopes."""

from typing import NamedTuple

import numpy as np

from shapjobs.errors import misread
from shapjobs.games.fits import Arrays, Fits
from shapjobs.games.game import Game
from shapjobs.models.structure.head import Head
from shapjobs.models.structure.margins import MarginInputs
from shapjobs.solvers.coalitions.index import PlayedRows
from shapjobs.solvers.joint.parts import JointRows
from shapjobs.solvers.margins import ExactMargins

PROBES = 12  # places between the row and the background at which slopes are measured
PROBE_WIDTH = 0.25  # of a margin's scatter along the permutations. So wide a difference smooths a head that has steps
PROBE_CELLS = 500_000


class SlopeControls(NamedTuple):
    """How the head's slopes towards each background row differ from their mean. Both have a mean of 0.

    Against a background row z, a row x earns about (its own slopes + z's difference) × (x's attributions − z's).
    Taking the difference's part out of a draw removes much of the noise of picking z at random, and adds no bias.
    """

    slopes: np.ndarray  # (background rows, outputs, margins)
    attributions: np.ndarray  # (background rows, outputs, players + 1): those times the row's own attributions


class Corrections(NamedTuple):
    """Those fields of `Explained` that a draw is corrected with. The others' types vary, and each would be compiled."""

    attributions: np.ndarray
    slope_controls: np.ndarray
    rest: np.ndarray
    shares: np.ndarray


class ExplainedRows(NamedTuple):
    """The rows to explain. The players are those that can matter, and a last entry among them holds their sum."""

    attributions: np.ndarray  # (rows, margins, players + 1)
    terms: np.ndarray  # likewise, of the terms alone, where other parts stand beside them
    tested: np.ndarray  # (rows, forest columns)
    joint: JointRows
    shifts: np.ndarray  # (rows,): the offset inside the link
    slopes: np.ndarray  # (rows, outputs, margins)
    slope_controls: np.ndarray  # (rows, outputs): the weight of the background's
    linear: np.ndarray  # (rows, outputs, players): the slopes times the attributions
    rest: np.ndarray  # (rows, outputs): what the draws must add to those
    shares: np.ndarray  # (rows, outputs, players): who takes what a draw lacks of that
    exposed: np.ndarray  # (rows, players): False where the row and the whole background agree

    @property
    def corrections(self) -> Corrections:
        return Corrections(self.attributions, self.slope_controls, self.rest, self.shares)

    def take(self, chosen: np.ndarray | slice) -> "ExplainedRows":
        return ExplainedRows(*(array[chosen] for array in self))  # type: ignore[arg-type]

    def damped(self, strength: float) -> "ExplainedRows":
        """With weaker control variates. The strength is a power of two, or 0, so that no digit is lost."""
        if strength == 1:
            return self
        rest = self.rest + (1 - strength) * self.linear.sum(axis=2)
        factor = np.float32(strength)
        return self._replace(
            slopes=self.slopes * factor,
            slope_controls=self.slope_controls * factor,
            linear=self.linear * strength,
            rest=rest,
        )


class Background:
    """Its rows' own margins and exact attributions. Against these the explained rows are prepared."""

    def __init__(self, game: Game, exact: ExactMargins, head: Head, fits: Fits) -> None:
        self._game = game
        self._exact = exact
        self._head = head
        self.players = np.flatnonzero(game.relevant)
        values, predictions = game.background.values, game.fill.predictions
        self._usual = values[0]
        self._varies = np.asarray(_differ(values, values[0]).any(axis=0))
        self.margins, self.attributions, self.terms = map(
            np.ascontiguousarray, fits.once("background margins", self._fit)
        )
        self.ranked = np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))
        self._scatter = np.square(self.attributions[:, :, :-1]).mean(axis=0, dtype=np.float64)
        self._probes = self.margins[self.ranked[(np.arange(PROBES) * 2 + 1) * len(values) // (2 * PROBES)]]
        self._mean = self.margins.mean(axis=0, dtype=np.float64)
        self.slope_controls = SlopeControls(*fits.once("slope controls", self._fit_slope_controls))

    def _fit(self) -> Arrays:
        varies = self._among_players(self._varies[None])
        parts = []
        for part in self._exact.in_steps(self._game.background, self._exact.joint_batch_rows):
            amounts = self._amounts(part, self._exact.joint_rows(part), varies)
            parts.append((self._exact.values(part).astype(np.float32), *amounts))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _fit_slope_controls(self) -> Arrays:
        scatter = np.square(self.attributions[:, :, :-1]).sum(axis=2) + self._scatter.sum(axis=1)
        slopes = self._slopes(self.margins, np.zeros(len(scatter)), scatter)
        slope_controls = (slopes - slopes.mean(axis=0, dtype=np.float64)).astype(np.float32)
        attributions = _times(slope_controls, self.attributions[:, :, :-1])
        return slope_controls, _with_sum(attributions - attributions.mean(axis=0))

    def explained(self, batch: PlayedRows, check: bool = True) -> ExplainedRows:
        rows = batch.rows
        inputs = self._exact.inputs_of(batch.rows)
        exposed = self._among_players(self._varies | _differ(rows.values, self._usual))
        joint = self._exact.joint_rows(inputs)
        attributions, terms = self._amounts(inputs, joint, exposed)
        shifts = np.zeros(len(rows)) if rows.offset is None else rows.offset * self._game.model.scale.offset_factor
        margins = self._mean + attributions[:, :, -1]
        if check:
            self._check(batch, self._exact.rounding(inputs, attributions), margins + shifts[:, None])
        scatter = (np.square(attributions[:, :, :-1], dtype=np.float64) + self._scatter) * exposed[:, None]
        slopes = self._slopes(margins, shifts, scatter.sum(axis=2))
        linear = _times(slopes, attributions[:, :, :-1])
        shares = _times(np.square(slopes) + 1e-30, scatter + 1e-30)
        shares *= exposed[:, None]
        shares /= np.maximum(shares.sum(axis=2, keepdims=True), 1e-100)
        rest = batch.full - batch.base - linear.sum(axis=2)
        slope_controls = self._game.stretches(rows).astype(np.float32)
        shifts = shifts.astype(np.float32)
        return ExplainedRows(
            attributions, terms, inputs.tested, joint, shifts, slopes, slope_controls, linear, rest, shares, exposed
        )

    def _check(self, batch: PlayedRows, rounding: np.ndarray, margins: np.ndarray) -> None:
        """The draws are made to add up to the model's own prediction, so the sum cannot show a fault. This does."""
        errors = rounding + self._exact.margins.rounding_per_offset * np.abs(margins)
        found = self._head.exact(margins)
        own = self._game.model.rounding(batch.rows, batch.full)
        tolerance = self._head.rounding(margins, errors) + own + batch.noise
        wrong = np.abs(found - batch.full) > tolerance
        if wrong.any():
            raise misread(found[wrong][0], batch.full[wrong][0])

    def _amounts(self, inputs: MarginInputs, joint: JointRows, exposed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        attributions = self._exact.attributions(inputs, joint)[:, :, self.players] * exposed[:, None]
        margins = self._exact.margins
        beside_others = margins.has_terms and (margins.forest or margins.is_joint)
        terms = (
            self._exact.term_attributions(inputs)[:, :, self.players]
            if beside_others
            else np.zeros((len(attributions), 0, 0))
        )
        return _with_sum(attributions), _with_sum(terms)

    def _among_players(self, features: np.ndarray) -> np.ndarray:
        flags = np.zeros((self._game.players, len(features)), np.bool_)
        for player, flag in zip(self._game.fill.players.of, features.T, strict=True):
            flags[player] |= flag
        return flags[self.players].T

    def _slopes(self, margins: np.ndarray, shifts: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        """The head's mean slope between the row and the background. A poor one costs precision, and adds no bias."""
        widths = PROBE_WIDTH * np.sqrt(scatter)
        count = margins.shape[1]
        along = ((np.arange(PROBES) * 5 % PROBES + 0.5) / PROBES)[:, None]
        step = max(PROBE_CELLS // (2 * PROBES * count * self._head.arrays), 1)
        parts = []
        for some in (slice(i, i + step) for i in range(0, len(margins), step)):
            centres = self._probes.T[:, :, None] * (1 - along) + margins[some].T[:, None] * along + shifts[some]
            points = np.empty((count, 2, count, *centres.shape[1:]), np.float32)  # margin, side, nudged, probe, row
            points[:] = centres[:, None, None]
            for margin in range(count):
                points[margin, 0, margin] += widths[some, margin]
                points[margin, 1, margin] -= widths[some, margin]
            outputs = np.array(self._head(points))
            with np.errstate(all="ignore"):
                rises = np.nan_to_num(outputs[:, 0] - outputs[:, 1], posinf=0, neginf=0)
                parts.append(sum(np.moveaxis(rises, 2, 0)) / (2 * PROBES * widths[some].T))
        slopes = np.nan_to_num(np.concatenate(parts, axis=2), posinf=0, neginf=0)
        return np.ascontiguousarray(slopes.transpose(2, 0, 1), np.float32)


def _differ(values: np.ndarray, row: np.ndarray) -> np.ndarray:
    return (values != row) & ~(np.isnan(values) & np.isnan(row))


def _with_sum(amounts: np.ndarray) -> np.ndarray:
    summed = np.zeros((*amounts.shape[:2], amounts.shape[2] + 1), np.float32)
    summed[:, :, :-1] = amounts
    summed[:, :, -1] = summed.sum(axis=2, dtype=np.float64)
    return summed


def _times(slopes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Row by row, a matrix product whose rounding does not depend on the row's company."""
    product = np.zeros((*slopes.shape[:2], amounts.shape[2]))
    for margin in range(slopes.shape[2]):
        product += slopes[:, :, margin, None].astype(np.float64) * amounts[:, None, margin]
    return product
