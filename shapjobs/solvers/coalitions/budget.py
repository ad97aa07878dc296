"""Decides how many draws a row gets, and in which rounds."""

from dataclasses import dataclass

from shapjobs.config.settings import MethodSpec

DEFAULT_SAMPLES = 400
DEFAULT_MAX_SAMPLES = 20_000
DEFAULT_SETTLING_SAMPLES = 100_000  # with 20,000, one row in twelve had two reasons that were still too close
FEWEST_DRAW_PAIRS = 2
FIRST_ROUND = 24  # pairs of draws; after fewer, a row would too often stop because its error is small by luck
SMALL_BACKGROUND = 128  # with a target, up to this many background rows are a stratum each from the first round


@dataclass(frozen=True)
class Budget:
    """Holds the limits on one row's sampling, and cuts them into rounds."""

    samples: int  # the most that a row gets, apart from `to_settle`. 0 means that nothing is sampled
    target: float | None  # the standard error at which a row stops early
    seed: int
    enumerates: bool  # every coalition of a row pair is evaluated, and a sample is one draw of the fill
    by_default: bool = False  # the job set no budget, so a more precise sampler may take fewer samples
    to_settle: int = 0  # the most that a row gets while its reasons are in doubt

    @classmethod
    def of(cls, method: MethodSpec, enumerates: bool, draws: bool) -> "Budget":
        """Read the job's budget. `draws` says whether the game's values are random, so that no enumeration is exact."""
        if enumerates and not draws:
            return cls(samples=0, target=None, seed=method.seed, enumerates=True)
        most = method.max_samples or DEFAULT_MAX_SAMPLES
        to_settle = (method.max_samples or DEFAULT_SETTLING_SAMPLES) if method.settle_reasons else 0
        if method.target_std_error is None:
            samples = method.samples or DEFAULT_SAMPLES
            return cls(samples, None, method.seed, enumerates, by_default=not method.samples, to_settle=to_settle)
        return cls(most, method.target_std_error, method.seed, enumerates, by_default=False, to_settle=to_settle)

    @property
    def samples_per_pair(self) -> int:
        """Return how many samples a pair of draws counts as: two draws, or two orders and their reverses."""
        return 2 if self.enumerates else 4

    def rounds(self, fill_rows: int) -> list[int]:
        """Return the number of pairs of draws in each round.

        Without a target there is one round. With a target, each round adds a third to the draws so far, and is rounded
        up to a multiple of `fill_rows` where that is cheap, so that it can be stratified.
        """
        if not self.samples:
            return [fill_rows]
        if self.target is None:
            return [max(-(-self.samples // self.samples_per_pair), FEWEST_DRAW_PAIRS)]
        most = max(self.samples // self.samples_per_pair, FEWEST_DRAW_PAIRS)
        sizes: list[int] = []
        while (done := sum(sizes)) < most:
            size = max(done // 3, FIRST_ROUND)
            if fill_rows <= max(SMALL_BACKGROUND, 2 * size):
                size = -(-size // fill_rows) * fill_rows
            sizes.append(size if done + 2 * size <= most else most - done)
        return sizes

    def settling_rounds(self, done: int, fill_rows: int) -> list[int]:
        """Return the further rounds for a row whose reasons are in doubt after `done` pairs of draws.

        Each round adds a half to the draws so far, and is rounded up to a multiple of `fill_rows` where that is cheap.
        """
        sizes: list[int] = []
        while (left := self.to_settle // self.samples_per_pair - done) > 0:
            size = max(done // 2, FIRST_ROUND)
            size = -(-size // fill_rows) * fill_rows if fill_rows <= 2 * size else size
            sizes.append(min(size, left))
            done += sizes[-1]
        return sizes
