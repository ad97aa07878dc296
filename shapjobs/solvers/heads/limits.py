"""Says when the margins' exact attributions would cost more than they save."""

from shapjobs.games.game import Game
from shapjobs.solvers.margins import ExactMargins
from shapjobs.solvers.trees.solver import nodes_of
from shapjobs.solvers.trees.tables.groups import cycles_per_row

MOST_MARGINS = 256
MOST_ATTRIBUTIONS = 40_000_000  # attributions and slopes, over all the background rows
MOST_CYCLES = 4e11  # CPU cycles to work out the background's attributions: about two minutes
MOST_JOINT_ROWS = 20_000  # background rows, for a model with joint parts
MOST_OUTCOMES = 2**29  # background rows times distinct tests, at two to six bits each


def beyond_limits(exact: ExactMargins, game: Game) -> str | None:
    """Return why the sampler for heads should not serve this game, or None if it can."""
    margins, size = exact.margins, game.fill.size
    if margins.count > MOST_MARGINS:
        return f"it has {margins.count:,} margins, which is more than {MOST_MARGINS}"
    if not game.relevant.any():
        return "it reads none of its inputs"
    if exact.joint and exact.joint.quadratics and exact.joint.others:
        return "it has both products of columns and other columns that read several inputs"
    too_large = size * (margins.count + len(game.base)) * (game.players + len(game.base)) > MOST_ATTRIBUTIONS
    too_large |= bool(exact.joint) and size > MOST_JOINT_ROWS
    if margins.forest and not too_large:
        nodes = nodes_of(margins.forest, game.fill.players.of)
        too_large = size * cycles_per_row(nodes, size) > MOST_CYCLES or size * int(nodes.test.max()) > MOST_OUTCOMES
    return (
        f"{size:,} background rows are too many to work out the margins' exact values for each" if too_large else None
    )
