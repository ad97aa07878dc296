"""Measures a head's slopes and its sensitivity by nudging its margins."""

import numpy as np

from shapjobs.models.structure.head import Head

ALONG = (np.arange(3) + 0.5) / 3  # slopes are measured at these fractions of the way between two rows
WIDTH = 0.25  # a nudge, in standard deviations of the margin among the mixtures. Wide nudges smooth a head's jumps
PROBE_CELLS = 500_000
TRIED_ROWS = 256
NEGLIGIBLE = 2.0**-12  # as a share of the outputs' spread. That is under a hundredth of a default budget's error


def mean_slopes(
    head: Head, starts: np.ndarray, ends: np.ndarray, shifts: np.ndarray, scatter: np.ndarray
) -> np.ndarray:
    """Return (rows, outputs, starts, margins): the head's mean slope from each of the `starts` to each row's `ends`.

    `scatter` is each row's variance of each margin among its mixtures. A poor slope costs precision, and adds no bias.
    """
    widths = WIDTH * np.sqrt(scatter)
    count, along = ends.shape[1], ALONG[:, None, None]
    step = max(PROBE_CELLS // (2 * len(along) * starts.size * head.arrays), 1)
    parts = []
    for part in (slice(i, i + step) for i in range(0, len(ends), step)):
        centres = starts.T[:, None, :, None] * (1 - along) + ends[part].T[:, None, None] * along + shifts[part]
        points = np.empty((count, 2, count, *centres.shape[1:]), np.float32)  # margin, side, nudged, point, start, row
        points[:] = centres[:, None, None]
        for margin in range(count):
            points[margin, 0, margin] += widths[part, margin]
            points[margin, 1, margin] -= widths[part, margin]
        outputs = np.array(head(points))
        with np.errstate(all="ignore"):
            rises = np.nan_to_num(outputs[:, 0] - outputs[:, 1], posinf=0, neginf=0)
            parts.append(sum(np.moveaxis(rises, 2, 0)) / (2 * len(along) * widths[part].T[:, None]))
    slopes = np.nan_to_num(np.concatenate(parts, axis=3), posinf=0, neginf=0)
    return np.ascontiguousarray(slopes.transpose(3, 0, 2, 1), np.float32)


def needed_precision(head: Head, margins: np.ndarray) -> np.ndarray:
    """Return for each margin how far it may be off before the outputs move by more than a negligible amount.

    `margins` are the background's. If those hardly differ, as in a background of one row, nothing is negligible.
    """
    margins = margins[:: -(-len(margins) // TRIED_ROWS)].astype(np.float64)
    outputs = head.exact(margins)
    nudges = np.random.default_rng(0).normal(size=margins.shape)
    for halvings in range(8, 24):
        precision = margins.std(axis=0) / 2**halvings
        moved = np.abs(head.exact(margins + precision * nudges) - outputs).mean(axis=0)
        if (moved <= NEGLIGIBLE * np.abs(outputs - np.median(outputs, axis=0)).mean(axis=0)).all():
            break
    return precision
