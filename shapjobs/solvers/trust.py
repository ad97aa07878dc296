"""Try a model's reading on the background before relying on it."""

import numpy as np

from shapjobs.config.job import MethodSpec
from shapjobs.errors import ModelRaised
from shapjobs.games.fill import Fill
from shapjobs.models.base import Model
from shapjobs.models.booster import Booster
from shapjobs.models.reading.head import Head
from shapjobs.models.reading.margins import EPSILON
from shapjobs.solvers.margins import ExactMargins

CHECKED_ROWS = 256
STEADY_ROWS, STEADY_SHARE = 8, 1e-3  # of the predictions' spread: well below a default budget's error


def trusted_margins(model: Model, fill: Fill, method: MethodSpec) -> ExactMargins | None:
    """A model whose reading does not give its own predictions is left to the methods that only ask it."""
    if not model.reading:
        return None
    try:
        exact = ExactMargins(model.reading.margins, fill, method.memory_mb, fill.pairs and model.reading.head.affine)
        # The check of each row's sum is all that a bare booster's margin needs.
        if (isinstance(model, Booster) and model.sums_trees) or _gives_predictions(exact, model, fill):
            return exact
        model.give_up_reading("what shapjobs reads of this model does not give the model's own predictions")
    except ModelRaised as error:
        model.give_up_reading(f"when taken apart, {error}")
    return None


def _gives_predictions(exact: ExactMargins, model: Model, fill: Fill) -> bool:
    if fill.rows is None or model.reading is None:
        return True
    some, wanted = exact.ingredients(fill.rows.take(slice(CHECKED_ROWS))), fill.predictions[:CHECKED_ROWS]
    margins, head = exact.values(some), model.reading.head
    if (found := head.exact(margins)).shape != wanted.shape:
        return False
    tolerance = head.rounding(margins, exact.rounding(some)) + model.rounding(wanted)
    return bool((np.abs(found - wanted) <= tolerance).all()) and (head.affine or _steady(head, margins, wanted))


def _steady(head: Head, margins: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether the head stays true for margins that are float32 sums, as the sampler's are. One with jumps may not."""
    if len(wanted) < STEADY_ROWS:
        return True
    noise = np.random.default_rng(0).uniform(-1, 1, margins.shape) * EPSILON * np.abs(margins).max(axis=0)
    found = np.transpose(head((margins + noise).T.astype(np.float32))) + head.constants
    allowed = STEADY_SHARE * wanted.std(axis=0) + 16 * EPSILON * np.abs(wanted).mean(axis=0)
    return bool((np.abs(found - wanted).mean(axis=0) <= allowed).all())
