"""Chooses the method for a model and a fill. The fill is never changed to suit a method."""

import math
from typing import NamedTuple

from shapjobs.config.settings import MethodSpec
from shapjobs.errors import JobRefused
from shapjobs.games.build import build_game, needs_only_means
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.games.game import Game
from shapjobs.games.interventional import InterventionalGame
from shapjobs.models.model import Model
from shapjobs.solvers import closed_form
from shapjobs.solvers.affine import AffineSolver
from shapjobs.solvers.attributions import Solver
from shapjobs.solvers.by_coalitions import CoalitionSolver
from shapjobs.solvers.coalitions.measure import MAX_ENUMERATED
from shapjobs.solvers.heads.limits import beyond_limits
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.nets.game import NetGame
from shapjobs.solvers.trust import trusted_margins

AFFORDABLE_COALITIONS = 2**17  # for a row of a model that has no structure, where the job sets no budget
FEW_COALITIONS = 2**10  # enumerating this many takes about as long as the sampler for heads does
MAX_PAIRS_FROM_MARGINS, MAX_PAIRS = 500_000, 20_000  # the interactions of one row, over all its outputs
ASKED = "the job asks for it"


class Choice(NamedTuple):
    solver: Solver
    reason: str
    model: Model  # stripped of its structure, if the structure failed a check in `trust`


def choose_solver(model: Model, fill: Fill, method: MethodSpec, fits: Fits) -> Choice:
    """Return the solver for this job, and the reason for the choice in words."""
    model, exact = trusted_margins(model, fill, method)
    return Choice(*_choose(model, exact, fill, method, fits), model)


def _choose(model: Model, exact: ExactMargins | None, fill: Fill, method: MethodSpec, fits: Fits) -> tuple[Solver, str]:
    """Prefer exact values from the margins, then the Gaussian closed form, and then coalitions."""
    unsupported = _why_no_margins(model, fill) or _why_not_affine(model)
    from_margins = (
        exact and not unsupported and method.kind in ("auto", "tree" if exact.margins.has_trees else "additive")
    )
    if fill.pairs:
        _check_pairs(len(fill.players), len(model.outputs), MAX_PAIRS_FROM_MARGINS if from_margins else MAX_PAIRS)
    if fill.rows is None and not model.has_cover:
        raise JobRefused("the path_dependent fill needs the trees' training cover, which ONNX lacks. Change the fill.")
    if fill.rows is None and not (from_margins and model.sums_trees):
        fault = unsupported or (f"the job asks for {method.kind}" if model.sums_trees else _made_of(model))
        raise JobRefused(f"the path_dependent fill needs the method tree, but {fault}. Change the fill or the method.")
    if exact and from_margins:
        reason = f"{_made_of(model)}, so exact values are cheap"
        return AffineSolver(model, fill, exact), reason if method.kind == "auto" else ASKED
    if exact and needs_only_means(model, fill) and method.kind in ("auto", "additive"):
        game = build_game(model, fill, fits)
        if closed_form.affordable(game):
            reason = "the model is linear, and the fill Gaussian" if method.kind == "auto" else ASKED
            return closed_form.ClosedFormSolver(game, exact, fits), reason
        unsupported = "the closed form for a Gaussian fill has too many features to enumerate"
    if method.kind in ("tree", "additive"):
        fault = unsupported or _made_of(model)
        raise JobRefused(f"the method {method.kind} cannot serve this job: {fault}. Use method auto, exact or sampled.")
    is_net = model.structure and model.structure.margins.networks and method.kind != "exact"
    game = build_game(model, fill, fits, NetGame if is_net else InterventionalGame)
    return _by_coalitions(game, exact, unsupported, method, fits)


def _by_coalitions(
    game: Game, exact: ExactMargins | None, unsupported: str | None, method: MethodSpec, fits: Fits
) -> tuple[Solver, str]:
    """Return a solver that enumerates or samples coalitions, and the reason for the choice.

    `unsupported` says why no quicker method serves. `hindrance` says why the sampler for heads cannot be used either.
    """
    if method.kind == "exact" and game.relevant.sum() > MAX_ENUMERATED:
        raise JobRefused(
            f"the method exact takes at most {MAX_ENUMERATED} features, and this job has {game.relevant.sum()}. "
            "Use method sampled, or join columns in players.groups."
        )
    if method.kind == "exact":
        return CoalitionSolver(game, method, exact=True, fits=fits), ASKED
    hindrance = _why_no_margins(game.model, game.fill)
    if exact and not hindrance and _why_not_affine(game.model):
        hindrance = beyond_limits(exact, game)
    margins = exact if _why_not_affine(game.model) and not hindrance else None
    if method.kind == "sampled":
        solver = CoalitionSolver(game, method, exact=False, fits=fits, margins=margins)
        return solver, f"{ASKED}; {hindrance}" if hindrance else ASKED
    enumerates, why = _worth_enumerating(game, method, has_head_sampler=margins is not None)
    solver = CoalitionSolver(game, method, enumerates, fits, None if enumerates else margins)
    return solver, f"{hindrance or unsupported}, and {why}"


def _check_pairs(players: int, outputs: int, most: int) -> None:
    if players < 2:
        raise JobRefused("interactions need two features, and this job has one.")
    pairs = math.comb(players, 2) * outputs
    if pairs > most:
        raise JobRefused(
            f"a row would have {pairs:,} interactions, and this method takes at most {most:,}. "
            "Join columns in players.groups."
        )


def _why_no_margins(model: Model, fill: Fill) -> str | None:
    """Return why the model's margins have no exact attributions under this fill, or None if they do."""
    if fill.players.links:
        return "players.links has no shortcut on trees"
    if fill.needs_estimator:
        return f"the {fill.spec.kind} fill has no shortcut on trees"
    return "a net has no exact shortcut" if model.structure and model.structure.margins.networks else model.unsupported


def _why_not_affine(model: Model) -> str | None:
    """Return why the explained output is not simply the margins.

    Return None if it is, or if the model has no structure.
    """
    if not model.structure or model.structure.head.affine:
        return None
    names = {"probability": "a probability", "log_odds": "its log-odds", "response": "its response", "loss": "a loss"}
    output = names.get(model.scale.raw_name if model.spec.output == "raw" else model.spec.output, "its score")
    return f"{output} is not a sum of {'trees' if model.structure.margins.has_trees else 'terms in one column'}"


def _made_of(model: Model) -> str:
    """Say in words what the model's margins are sums of."""
    assert model.structure
    margins = model.structure.margins
    if not margins.has_trees:
        reads = "a few columns" if margins.is_joint else "one column"
        return f"the model is a sum of terms in {reads} each, with no trees"
    has_terms = margins.has_terms or margins.joint_terms or margins.quadratics
    return "the model is a sum of trees and of terms" if has_terms else "the model is a sum of trees"


def _worth_enumerating(game: Game, method: MethodSpec, has_head_sampler: bool) -> tuple[bool, str]:
    """Return whether enumerating every coalition is affordable, and the reason in words."""
    players = int(game.relevant.sum())
    samples = method.samples or method.max_samples
    if game.draws:
        return False, "its estimator draws at random"
    if players > MAX_ENUMERATED:
        return False, f"{players} features are too many to enumerate"
    coalitions = len(game.empty) * 2**players
    budget = samples * players if samples else AFFORDABLE_COALITIONS
    affordable = FEW_COALITIONS if has_head_sampler else budget
    if coalitions <= affordable:
        return True, f"{coalitions:,} coalitions a row are few enough to enumerate"
    return False, f"{coalitions:,} coalitions a row are too many to enumerate"
