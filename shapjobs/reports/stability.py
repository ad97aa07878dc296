"""Measures how far the attributions would move under another draw of the background, which no standard error covers.

Two disjoint parts of the background are two independent draws. The same rows are explained against both, and
the difference is scaled to the whole background's size, since it falls as the square root of the size.
"""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.config.reasons import ReasonsSpec
from shapjobs.errors import ShapjobsError
from shapjobs.explainer.classes import at_outputs
from shapjobs.explainer.explainer import Explainer
from shapjobs.explainer.reasons import ReasonCodes

SECONDS = 1.0  # the time budget
FEWEST_ROWS, MOST_ROWS = 24, 300  # to explain
MOST_SPLITS = 8  # of the background into two parts
LARGEST_PART = 2000  # in background rows
TOLERATED_CHANGES = 0.05  # the share of rows whose top reasons may differ, at the advised size
SIZES = [first * 10**power for power in range(1, 6) for first in (1, 2, 5)]  # the background sizes that may be advised


@dataclass(frozen=True)
class Stability:
    background_size: int
    rows: int
    value_change: float  # the mean absolute change, as a share of the mean absolute value
    reasons_change: float  # the share of rows whose set of top reasons would differ
    advised_size: int

    @property
    def in_words(self) -> str:
        advice = f"about {self.advised_size:,} rows would bring that under {TOLERATED_CHANGES:.0%}"
        if self.advised_size <= self.background_size:
            advice = "that size is enough"
        return (
            f"another draw of {self.background_size:,} rows would move values by {self.value_change:.1%} of their "
            f"size, and change the top reasons of {self.reasons_change:.0%} of rows; {advice}"
        )


def measure_stability(explainer: Explainer, sample: pa.Table, seconds_per_row: float) -> Stability | None:
    """Measure how much the background matters.

    Return None if there is no background or sample, or if half of the background cannot serve as one.
    """
    size, model = explainer.fill.size, explainer.model
    if size < 4 or not len(sample):
        return None
    random = np.random.default_rng(0)
    # The sample is explained against the whole background and against two parts, all within SECONDS.
    count = int(np.clip(SECONDS / 3 / max(seconds_per_row, 1e-9), FEWEST_ROWS, MOST_ROWS))
    sample = sample.take(random.permutation(len(sample))[:count])
    with_whole = explainer.explain(sample, with_reasons=False)
    shifts: list[np.ndarray] = []
    start = time.monotonic()
    sample = sample.take(with_whole.kept)
    while len(shifts) < MOST_SPLITS and (not shifts or time.monotonic() - start < SECONDS):
        shift = _measure_shift(explainer, sample, random)
        if shift is None:
            return None
        shifts.append(shift)
    values = with_whole.attributions.values
    default_spec = ReasonsSpec(adverse="higher", output=model.reported_outputs[-1])
    reasons = explainer.reasons or ReasonCodes(default_spec, explainer.players, model.reported_outputs)
    output = explainer.reasons_outputs(reasons, with_whole.attributions.prediction)

    def changed(other_size: int) -> float:
        """Return the share of rows whose top reasons would differ between two backgrounds of that size."""
        moved = (values + shift * np.sqrt(size / other_size) for shift in shifts)
        draws = (at_outputs(draw, output) for draw in (values, *moved))
        before, *after = (np.sort(reasons.ranked(reasons.harms(draw), reasons.floors(draw))) for draw in draws)
        return float(np.mean([(codes != before).any(axis=1) for codes in after]))

    advised = next((n for n in sorted([*SIZES, size]) if changed(n) <= TOLERATED_CHANGES), SIZES[-1])
    value_change = float(np.abs(shifts).mean() / (np.abs(values).mean() or 1))
    return Stability(size, len(sample), value_change, changed(size), advised)


def _measure_shift(explainer: Explainer, sample: pa.Table, random: np.random.Generator) -> np.ndarray | None:
    """Return how the values would differ between two backgrounds of the job's size.

    It is measured between two random parts of the background, and corrected for their size and for sampling noise.
    """
    size = min(explainer.fill.size // 2, LARGEST_PART)
    try:
        parts = random.permutation(explainer.fill.size)[: 2 * size].reshape(2, -1)
        first, second = (explainer.against(np.sort(part)).explain(sample, with_reasons=False) for part in parts)
    except ShapjobsError:  # an estimator can need more rows than a part has
        return None
    if first.problems or second.problems or not len(sample):
        return None
    shift = first.attributions.values - second.attributions.values
    noise_variance = sum(
        np.square(result.attributions.errors).mean()
        for result in (first, second)
        if result.attributions.errors is not None
    )
    signal_share = max(1 - noise_variance / (np.square(shift).mean() or 1), 0)
    return shift * np.sqrt(signal_share * size / explainer.fill.size)
