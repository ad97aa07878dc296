"""Try a model's structure on the background before relying on it."""

import numpy as np

from shapjobs.config.settings import MethodSpec
from shapjobs.errors import ModelRaised
from shapjobs.games.fill import Fill
from shapjobs.models.formats.booster import Booster
from shapjobs.models.model import Model
from shapjobs.models.structure.head import Head
from shapjobs.models.structure.margins import EPSILON
from shapjobs.solvers.margins import ExactMargins

CHECKED_ROWS = 256
STEADY_ROWS, STEADY_SHARE = 8, 1e-3  # of the predictions' spread: well below a default budget's error


def trusted_margins(model: Model, fill: Fill, method: MethodSpec) -> tuple[Model, ExactMargins | None]:
    """A model whose structure does not give its own predictions loses it, and is left to the general methods."""
    if not model.structure:
        return model, None
    try:
        pairs = fill.pairs and model.structure.head.affine
        exact = ExactMargins(model.structure.margins, fill, method.memory_mb, pairs)
        # The check of each row's sum is all that a bare booster's margin needs.
        if (isinstance(model.predictor, Booster) and model.sums_trees) or _gives_predictions(exact, model, fill):
            return model, exact
        reason = "what shapjobs reads of this model does not give the model's own predictions"
    except ModelRaised as error:
        reason = f"when taken apart, {error}"
    return model.without_structure(reason), None


def _gives_predictions(exact: ExactMargins, model: Model, fill: Fill) -> bool:
    if fill.rows is None or model.structure is None:
        return True
    rows = fill.rows.take(slice(CHECKED_ROWS))
    some = exact.inputs_of(rows)
    wanted = fill.predictions[:CHECKED_ROWS]
    margins = exact.values(some)
    head = model.structure.head
    found = head.exact(margins)
    if found.shape != wanted.shape:
        return False
    tolerance = head.rounding(margins, exact.rounding(some)) + model.rounding(rows, wanted)
    return bool((np.abs(found - wanted) <= tolerance).all()) and (head.affine or _steady(head, margins, wanted))


def _steady(head: Head, margins: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether the head stays true for margins that are float32 sums, as the sampler's are. One with jumps may not."""
    if len(wanted) < STEADY_ROWS:
        return True
    noise = np.random.default_rng(0).uniform(-1, 1, margins.shape) * EPSILON * np.abs(margins).max(axis=0)
    found = np.transpose(head((margins + noise).T.astype(np.float32))) + head.constants
    allowed = STEADY_SHARE * wanted.std(axis=0) + 16 * EPSILON * np.abs(wanted).mean(axis=0)
    return bool((np.abs(found - wanted).mean(axis=0) <= allowed).all())
