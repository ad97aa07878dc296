"""Works out what a row needs before any draw: its margins' exact attributions, and the head's slopes."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from shapjobs.errors import misread
from shapjobs.games.fits import Arrays, Fits
from shapjobs.games.game import Game
from shapjobs.models.structure.head import Head
from shapjobs.models.structure.margins import MarginInputs
from shapjobs.solvers.coalitions.measure import PlayedRows
from shapjobs.solvers.heads.picks import Slices, find_chances
from shapjobs.solvers.heads.slopes import mean_slopes
from shapjobs.solvers.joint.parts import JointRows
from shapjobs.solvers.margins import ExactMargins

MOST_BANDS = 8  # the ranked background is cut into bands, and a row has separate slopes towards each
MOST_SLOPES = 4096  # for one row. With many outputs and margins, there are fewer bands


class ExplainedRows(NamedTuple):
    """Holds the rows to explain, prepared for sampling. The axes of players have only the game's relevant players."""

    margins: np.ndarray  # (rows, margins)
    attributions: np.ndarray  # (rows, margins, players)
    terms: np.ndarray  # (rows, margins, players): the attributions of the terms alone
    tested: np.ndarray  # (rows, forest columns)
    joint: JointRows
    shifts: np.ndarray  # (rows,): the offset inside the link
    slopes: np.ndarray  # (rows, outputs, margins): the mean over the background
    band_slopes: np.ndarray  # (rows, outputs, bands, margins): each band's slopes less `slopes`
    chances: np.ndarray  # (rows, slices + 1): the cumulative probability of picking each slice of the background
    linear: np.ndarray  # (rows, outputs, players): the exact values of the control variates
    rest: np.ndarray  # (rows, outputs): what the sampled values must add up to, on top of `linear`
    shares: np.ndarray  # (rows, outputs, players): each player's share of what a draw lacks of `rest`
    exposed: np.ndarray  # (rows, players): False where the row and the whole background agree

    def take(self, chosen: np.ndarray | slice) -> "ExplainedRows":
        return ExplainedRows(*(array[chosen] for array in self))  # type: ignore[arg-type]

    def damped(self, strength: float) -> "ExplainedRows":
        """Scale the control variates by `strength`, which is 0 or a power of two so that scaling is exact."""
        if strength == 1:
            return self
        rest = self.rest + (1 - strength) * self.linear.sum(axis=2)
        factor = np.float32(strength)
        return self._replace(
            slopes=self.slopes * factor, band_slopes=self.band_slopes * factor, linear=self.linear * strength, rest=rest
        )


class MarginBackground:
    """Holds the background rows' margins and exact attributions, and prepares the explained rows against them."""

    def __init__(self, game: Game, exact: ExactMargins, head: Head, fits: Fits) -> None:
        self._game = game
        self._exact = exact
        self.head = head
        self.players = np.flatnonzero(game.relevant)
        values, predictions = game.background.values, game.fill.predictions
        self._first_row = values[0]
        self._varies = np.asarray(_differ(values, values[0]).any(axis=0))
        self.margins, self.attributions, self.terms = map(
            np.ascontiguousarray, fits.once("background margins", self._fit)
        )
        self._mean_square = np.square(self.attributions).mean(axis=0, dtype=np.float64)
        self._mean = self.margins.mean(axis=0, dtype=np.float64)
        ranked = np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))
        band_count = np.clip(MOST_SLOPES // (len(game.base) * len(self._mean)), 1, min(MOST_BANDS, len(ranked)))
        self.slices = Slices.of(ranked, self.attributions, band_count)
        bands = np.split(ranked, self.slices.bounds[np.searchsorted(self.slices.band, np.arange(1, band_count))])
        self._band_shares = np.array([len(rows) / len(ranked) for rows in bands])
        self._band_margins = np.array([self.margins[rows].mean(axis=0, dtype=np.float64) for rows in bands])
        self._band_attributions = np.array([self.attributions[rows].mean(axis=0, dtype=np.float64) for rows in bands])

    def _fit(self) -> Arrays:
        """Return the background rows' margins, their attributions, and the attributions of their terms alone."""
        varies = self._among_players(self._varies[None])
        parts = []
        for part in self._exact.in_steps(self._game.background, self._exact.joint_batch_rows):
            amounts = self._attributions_and_terms(part, self._exact.joint_rows(part), varies)
            parts.append((self._exact.values(part).astype(np.float32), *amounts))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def explained(self, batch: PlayedRows, check: bool = True) -> ExplainedRows:
        """Prepare a batch for sampling. With `check`, raise if the head and margins miss the model's predictions."""
        rows = batch.rows
        inputs = self._exact.inputs_of(batch.rows)
        exposed = self._among_players(self._varies | _differ(rows.values, self._first_row))
        joint = self._exact.joint_rows(inputs)
        attributions, terms = self._attributions_and_terms(inputs, joint, exposed)
        shifts = np.zeros(len(rows)) if rows.offset is None else rows.offset * self._game.model.scale.offset_factor
        margins = self._mean + attributions.sum(axis=2, dtype=np.float64)
        if check:
            self._check(batch, self._exact.rounding(inputs, attributions), margins + shifts[:, None])
        scatter = (np.square(attributions, dtype=np.float64) + self._mean_square) * exposed[:, None]
        by_band = mean_slopes(self.head, self._band_margins, margins, shifts, scatter.sum(axis=2))
        slopes = reduce(
            np.add, (by_band[:, :, band] * np.float32(share) for band, share in enumerate(self._band_shares))
        )
        band_slopes = by_band - slopes[:, :, None]
        linear = self._control_values(slopes, band_slopes, attributions)
        shares = _multiply_by_row(np.square(slopes) + 1e-30, scatter + 1e-30) * exposed[:, None]
        shares /= np.maximum(shares.sum(axis=2, keepdims=True), 1e-100)
        steepness = reduce(np.add, np.square(by_band.swapaxes(0, 1), dtype=np.float64))
        return ExplainedRows(
            *(margins.astype(np.float32), attributions, terms, inputs.tested, joint, shifts.astype(np.float32)),
            *(slopes, band_slopes, find_chances(self.slices, attributions, steepness)),
            *(linear, batch.full - batch.base - linear.sum(axis=2), shares, exposed),
        )

    def starts(self, rows: ExplainedRows, picks: np.ndarray) -> np.ndarray:
        """Return (rows, blocks, margins, lanes): the margins of each draw's background row, with the row's offset."""
        return np.ascontiguousarray(self.margins[picks].swapaxes(2, 3)) + rows.shifts[:, None, None, None]

    def _control_values(self, slopes: np.ndarray, band_slopes: np.ndarray, attributions: np.ndarray) -> np.ndarray:
        """Return the exact values of the slopes' part, plus the mean of the bands' control variates.

        The draws leave out both, so this is what must be added back. The shape is (rows, outputs, players).
        """
        slopes = slopes.astype(np.float64)
        of_bands = np.zeros(1)
        for band, share in enumerate(self._band_shares):
            weighted = share * band_slopes[:, :, band].astype(np.float64)
            slopes = slopes + weighted
            of_bands = of_bands + _multiply_by_row(weighted, self._band_attributions[None, band])
        return _multiply_by_row(slopes, attributions) - of_bands

    def _check(self, batch: PlayedRows, rounding: np.ndarray, margins: np.ndarray) -> None:
        """Raise if the head over these margins does not give the model's predictions.

        The draws are made to add up to the prediction, so their sum could not show such a fault.
        """
        errors = rounding + self._exact.margins.rounding_per_offset * np.abs(margins)
        reproduced = self.head.exact(margins)
        model_rounding = self._game.model.rounding(batch.rows, batch.full)
        tolerance = self.head.rounding(margins, errors) + model_rounding + batch.noise
        wrong = np.abs(reproduced - batch.full) > tolerance
        if wrong.any():
            raise misread(reproduced[wrong][0], batch.full[wrong][0])

    def _attributions_and_terms(
        self, inputs: MarginInputs, joint: JointRows, exposed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the attributions of the whole margins, and those of their terms."""
        attributions = self._exact.attributions(inputs, joint)[:, :, self.players] * exposed[:, None]
        terms = np.zeros((len(attributions), 0, 0))
        if self._exact.margins.has_terms:
            terms = self._exact.term_attributions(inputs)[:, :, self.players] * exposed[:, None]
        return np.ascontiguousarray(attributions, np.float32), np.ascontiguousarray(terms, np.float32)

    def _among_players(self, features: np.ndarray) -> np.ndarray:
        """Turn flags of (rows, features) into (rows, relevant players).

        A player is flagged if any of its features is.
        """
        flags = np.zeros((self._game.players, len(features)), np.bool_)
        for player, flag in zip(self._game.fill.players.of, features.T, strict=True):
            flags[player] |= flag
        return flags[self.players].T


def _differ(values: np.ndarray, row: np.ndarray) -> np.ndarray:
    return (values != row) & ~(np.isnan(values) & np.isnan(row))


def _multiply_by_row(slopes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Multiply the matrices row by row, so that a row's rounding does not depend on the other rows."""
    product = np.zeros((*slopes.shape[:2], amounts.shape[2]))
    for margin in range(slopes.shape[2]):
        product += slopes[:, :, margin, None].astype(np.float64) * amounts[:, None, margin]
    return product
