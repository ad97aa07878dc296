"""Checks a model's structure against the model's own predictions on the background, before solvers rely on it."""

import numpy as np

from shapjobs.config.settings import MethodSpec
from shapjobs.errors import ModelRaised
from shapjobs.games.fill import Fill
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.formats.booster import Booster
from shapjobs.models.model import Model, Structure
from shapjobs.models.structure.head import Head
from shapjobs.models.structure.inputs import Unsupported, dense
from shapjobs.models.structure.margins import EPSILON, Margins
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.nets.game import net_predictions

CHECKED_ROWS = 256
TRACED_CELLS, TRACED_SETS = 2_000_000, 32  # `_check_traces` makes about this many cells, for this many sets a call
NET_SHARE = 1e-4  # our float32 net may be off by this share of a prediction plus the predictions' spread
MISREAD = "what shapjobs reads of this model does not give the model's own predictions"
STEADY_ROWS = 8  # fewer rows cannot measure the predictions' spread
STEADY_SHARE = 1e-3  # float32 may move a head by this share of that spread, well below a default budget's error


def trusted_margins(model: Model, fill: Fill, method: MethodSpec) -> tuple[Model, ExactMargins | None]:
    """Return the model and its exact margins, once its structure has been checked on the background.

    If the structure fails a check, the model is returned without it, and is left to the general methods. The margins
    are None then, and also for a net or a model that has no structure.
    """
    if not model.structure:
        return model, None
    try:
        return model, _build_and_check_margins(model, model.structure, fill, method)
    except ModelRaised as error:
        return model.without_structure(f"when taken apart, {error}"), None
    except Unsupported as reason:
        return model.without_structure(str(reason)), None


def _build_and_check_margins(model: Model, structure: Structure, fill: Fill, method: MethodSpec) -> ExactMargins | None:
    """Return the exact margins, or None for a net, which has none. Raise `Unsupported` if a check fails."""
    margins = structure.margins
    if margins.is_joint and fill.rows is None:
        raise Unsupported(margins.why_joint)
    if fill.rows is not None:
        _check_traces(margins, fill.rows)
    if margins.networks:
        assert fill.rows is not None
        _check_net(model, fill.rows.take(slice(CHECKED_ROWS)), fill.predictions[:CHECKED_ROWS])
        return None
    if margins.is_joint and (fill.needs_estimator or fill.players.links):
        raise Unsupported(margins.why_joint)
    if margins.is_joint and fill.pairs:
        raise Unsupported(f"{margins.why_joint}, for which interactions have no shortcut")
    exact = ExactMargins(margins, fill, method.memory_mb, fill.pairs and structure.head.affine)
    # The check of each row's sum is all that a bare booster's margin needs.
    if fill.rows is None or (isinstance(model.predictor, Booster) and model.sums_trees):
        return exact
    rows = fill.rows.take(slice(CHECKED_ROWS))
    if not _gives_predictions(exact, model, structure.head, rows, fill.predictions[:CHECKED_ROWS]):
        raise Unsupported(MISREAD)
    return exact


def _gives_predictions(exact: ExactMargins, model: Model, head: Head, rows: Rows, expected: np.ndarray) -> bool:
    """Say whether the margins and the head reproduce the model's predictions, on mixtures too."""
    if exact.joint or any(inputs.traced for inputs in exact.margins.inputs):
        mixtures = _random_mixtures(rows, np.random.default_rng(0))
        predictions = model.predict(mixtures)
        finite = np.isfinite(predictions).all(axis=1)
        rows = rows.with_values(np.r_[rows.values, mixtures.values[finite]])
        expected = np.r_[expected, predictions[finite]]
    margin_inputs = exact.inputs_of(rows)
    margins = exact.values(margin_inputs)
    reproduced = head.exact(margins)
    if reproduced.shape != expected.shape:
        return False
    tolerance = head.rounding(margins, exact.rounding(margin_inputs, margins[:, :, None])) + model.rounding(
        rows, expected
    )
    return bool((np.abs(reproduced - expected) <= tolerance).all()) and (
        head.affine or _is_stable_in_float32(head, margins, expected)
    )


def _random_mixtures(rows: Rows, rng: np.random.Generator) -> Rows:
    """Return rows in which every feature is taken from a random one of these rows."""
    picks = rng.integers(len(rows), size=(CHECKED_ROWS, rows.values.shape[1]))
    return rows.with_values(np.take_along_axis(rows.values, picks, axis=0))


def _check_traces(margins: Margins, background: Rows) -> None:
    """Check that each traced column reads only the features that tracing found, by changing all the others.

    If a column read more, the values would be wrong and would still add up.
    """
    rng = np.random.default_rng(1)
    for inputs in (inputs for inputs in margins.inputs if inputs.traced):
        feature_sets = sorted(set(inputs.reads), key=sorted)
        rows = _random_mixtures(background, rng).take(
            slice(max(TRACED_CELLS // len(feature_sets) // len(inputs.reads), 8))
        )
        kept = np.array([np.isin(np.arange(rows.values.shape[1]), list(reads)) for reads in feature_sets])
        before = dense(inputs.table(rows, {}), np.float64)
        for chosen_sets in np.array_split(np.arange(len(feature_sets)), -(-len(feature_sets) // TRACED_SETS)):
            others = _random_mixtures(background, rng).values[: len(rows)]
            changed = rows.with_values(
                np.where(kept[chosen_sets, None], rows.values, others).reshape(-1, kept.shape[1])
            )
            after = dense(inputs.table(changed, {}), np.float64).reshape(len(chosen_sets), *before.shape)
            for set_index, table in zip(chosen_sets, after, strict=True):
                columns = [reads == feature_sets[set_index] for reads in inputs.reads]
                if not np.allclose(table[:, columns], before[:, columns], rtol=1e-6, atol=0, equal_nan=True):
                    raise Unsupported(f"{inputs.mixed_by} reads other columns than it seems to")


def _check_net(model: Model, rows: Rows, expected: np.ndarray) -> None:
    """Raise `Unsupported` unless our own kernel reproduces the net's `expected` predictions for these rows."""
    reproduced = net_predictions(model, rows)
    allowed = NET_SHARE * (expected.std(axis=0) + np.abs(expected)) + model.rounding(rows, expected)
    if reproduced.shape != expected.shape or not (np.abs(reproduced - expected) <= allowed).all():
        raise Unsupported(MISREAD)


def _is_stable_in_float32(head: Head, margins: np.ndarray, expected: np.ndarray) -> bool:
    """Say whether the head stays accurate when the margins are float32 sums, as the sampler's are.

    A head with jumps may not.
    """
    if len(expected) < STEADY_ROWS:
        return True
    noise = np.random.default_rng(0).uniform(-1, 1, margins.shape) * EPSILON * np.abs(margins).max(axis=0)
    reproduced = np.transpose(head((margins + noise).T.astype(np.float32))) + head.constants
    allowed = STEADY_SHARE * expected.std(axis=0) + 16 * EPSILON * np.abs(expected).mean(axis=0)
    return bool((np.abs(reproduced - expected).mean(axis=0) <= allowed).all())
