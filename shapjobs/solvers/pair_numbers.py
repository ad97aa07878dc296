"""How pairs of players are numbered."""

from shapjobs.common.jit import inner


@inner
def pair_number(first: int, second: int, players: int) -> int:
    """As numpy.triu_indices does, whichever of the two comes first."""
    low = min(first, second)
    high = max(first, second)
    return low * (2 * players - low - 3) // 2 + high - 1
