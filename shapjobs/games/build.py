"""Builds the game that a job declares."""

from shapjobs.errors import JobRefused
from shapjobs.games.conditional import CausalGame, ConditionalGame, MeanGame
from shapjobs.games.estimators import fit_estimator
from shapjobs.games.estimators.gaussian import Gaussian
from shapjobs.games.estimators.matching import Matching, MatchingGame
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.games.game import Game
from shapjobs.games.interventional import InterventionalGame
from shapjobs.games.wrappers import GroupedGame, LinkedGame, OffsetGame
from shapjobs.models.model import Model


def build_game(model: Model, fill: Fill, fits: Fits, plain: type[InterventionalGame] = InterventionalGame) -> Game:
    """Return the game of a model and a fill, with its wrappers. `plain` is its class if no estimator is needed."""
    game = _build_with_estimator(model, fill, fits) if fill.needs_estimator else plain(model, fill)
    if model.scale.offset_link != "identity":
        game = OffsetGame(game)
    if len(fill.players) < game.players:
        game = GroupedGame(game, fill.players.of)
    return LinkedGame(game, fill.players.links) if fill.players.links else game


def needs_only_means(model: Model, fill: Fill) -> bool:
    """Say whether the model is linear and the fill Gaussian, so that conditional means replace the draws."""
    linear = model.structure is not None and model.structure.head.affine and model.structure.margins.linear
    return linear and fill.needs_estimator and fill.spec.estimator == "gaussian" and len(fill.order) <= 1


def _build_with_estimator(model: Model, fill: Fill, fits: Fits) -> Game:
    estimator = fit_estimator(model, fill, fits)
    if len(fill.order) > 1:
        return CausalGame(model, fill, estimator)
    if isinstance(estimator, Matching):
        if model.scale.offset_link == "sigmoid":
            raise JobRefused("the estimator matching cannot put an offset inside a sigmoid. Use estimator: forest.")
        return MatchingGame(model, fill, estimator)
    if isinstance(estimator, Gaussian) and needs_only_means(model, fill):
        return MeanGame(model, fill, estimator.means())
    return ConditionalGame(model, fill, estimator)
