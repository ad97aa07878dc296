"""From a job's declaration to its game."""

from shapjobs.games.causal import CausalGame
from shapjobs.games.conditional import ConditionalGame
from shapjobs.games.estimators import fit_estimator
from shapjobs.games.estimators.matching import Matching, MatchingGame
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.games.game import Game
from shapjobs.games.grouped import GroupedGame
from shapjobs.games.interventional import InterventionalGame
from shapjobs.games.linked import LinkedGame
from shapjobs.models.base import Model


def build_game(model: Model, fill: Fill, fits: Fits) -> Game:
    game = _among_features(model, fill, fits)
    if len(fill.players) < game.players:
        game = GroupedGame(game, fill.players.of)
    return LinkedGame(game, fill.players.links) if fill.players.links else game


def _among_features(model: Model, fill: Fill, fits: Fits) -> Game:
    if not fill.needs_estimator:
        return InterventionalGame(model, fill)
    estimator = fit_estimator(model, fill, fits)
    if len(fill.order) > 1:
        return CausalGame(model, fill, estimator)
    if isinstance(estimator, Matching):
        return MatchingGame(model, fill, estimator)
    return ConditionalGame(model, fill, estimator)
