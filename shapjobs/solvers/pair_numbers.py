"""Numbers the pairs of players."""

from shapjobs.common.jit import inner


@inner
def pair_number(first: int, second: int, players: int) -> int:
    """Return a pair's index in the order of numpy.triu_indices. The two players may come in either order."""
    low = min(first, second)
    high = max(first, second)
    return low * (2 * players - low - 3) // 2 + high - 1
