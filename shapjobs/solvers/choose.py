"""The one place where a method is chosen. The fill is never changed to suit it."""

import math

from shapjobs.config.job import MethodSpec
from shapjobs.errors import JobRefused
from shapjobs.games.build import build_game
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.games.game import Game
from shapjobs.models.base import Model
from shapjobs.solvers.agnostic import AgnosticSolver
from shapjobs.solvers.coalitions.index import MAX_ENUMERATED
from shapjobs.solvers.credits import Solver
from shapjobs.solvers.tree import TreeSolver

AFFORDABLE_COALITIONS = 2**17  # for a row, where the job sets no budget
MAX_PAIRS = {True: 500_000, False: 20_000}  # over all outputs: on trees, and otherwise


def choose_solver(model: Model, fill: Fill, method: MethodSpec, fits: Fits) -> tuple[Solver, str]:
    """The solver, and the reason for it."""
    obstacle, asked = _tree_obstacle(model, fill), "the job asks for it"
    on_trees = method.kind in ("auto", "tree") and not obstacle
    if fill.pairs:
        _check_pairs(len(fill.players), len(model.outputs), MAX_PAIRS[on_trees])
    if on_trees:
        reason = asked if method.kind == "tree" else "the model is a sum of trees, so exact values are cheap"
        return TreeSolver(model, fill, method.memory_mb), reason
    if fill.rows is None:
        fault = obstacle or f"the job asks for {method.kind}"
        raise JobRefused(f"the path_dependent fill needs the method tree, but {fault}. Change the fill or the method.")
    if method.kind == "tree":
        raise JobRefused(f"the method tree cannot serve this job: {obstacle}. Use method auto, exact or sampled.")
    game = build_game(model, fill, fits)
    if method.kind == "exact" and game.relevant.sum() > MAX_ENUMERATED:
        raise JobRefused(
            f"the method exact takes at most {MAX_ENUMERATED} players, and this job has {game.relevant.sum()}. "
            "Use method sampled, or join columns in players.groups."
        )
    if method.kind != "auto":
        return AgnosticSolver(game, method, method.kind == "exact", fits), asked
    exact, reason = _worth_enumerating(game, method)
    return AgnosticSolver(game, method, exact, fits), f"{obstacle}, and {reason}"


def _check_pairs(players: int, outputs: int, most: int) -> None:
    if players < 2:
        raise JobRefused("interactions need two players, and this job has one.")
    if (pairs := math.comb(players, 2) * outputs) > most:
        raise JobRefused(
            f"a row would have {pairs:,} interactions, and this method takes at most {most:,}. "
            "Join columns in players.groups."
        )


def _tree_obstacle(model: Model, fill: Fill) -> str | None:
    if fill.players.links:
        return "players.links has no shortcut on trees"
    if fill.needs_estimator:
        return f"the {fill.spec.kind} fill has no shortcut on trees"
    if not model.obstacle and model.spec.output == "probability" and not model.raw_is_probability:
        return "a probability is no sum of trees"
    return model.obstacle


def _worth_enumerating(game: Game, method: MethodSpec) -> tuple[bool, str]:
    players, samples = int(game.relevant.sum()), method.samples or method.max_samples
    if game.draws:
        return False, "its estimator draws at random"
    if players > MAX_ENUMERATED:
        return False, f"{players} players are too many to enumerate"
    coalitions = len(game.empty) * 2**players
    if coalitions <= (samples * players if samples else AFFORDABLE_COALITIONS):
        return True, f"{coalitions:,} coalitions a row are few enough to enumerate"
    return False, f"{coalitions:,} coalitions a row are too many to enumerate"
