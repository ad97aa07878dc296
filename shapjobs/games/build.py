"""From a job's declaration to its game."""

from shapjobs.games.conditional import ConditionalGame
from shapjobs.games.estimators import fit_estimator
from shapjobs.games.estimators.matching import Matching, MatchingGame
from shapjobs.games.fill import Fill
from shapjobs.games.fits import Fits
from shapjobs.games.game import Game
from shapjobs.games.interventional import InterventionalGame
from shapjobs.models.base import Model


def build_game(model: Model, fill: Fill, fits: Fits) -> Game:
    if fill.spec.estimator is None:
        return InterventionalGame(model, fill)
    estimator = fit_estimator(model, fill, fits)
    if isinstance(estimator, Matching):
        return MatchingGame(model, fill, estimator)
    return ConditionalGame(model, fill, estimator)
