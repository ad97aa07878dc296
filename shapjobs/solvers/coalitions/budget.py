"""How many draws a row gets, and in which rounds."""

from dataclasses import dataclass

from shapjobs.config.settings import MethodSpec

DEFAULT_SAMPLES = 400
DEFAULT_MAX_SAMPLES = 20_000
FEWEST_DRAW_PAIRS = 2
FIRST_ROUND = 24  # pairs of draws; after fewer, a row would too often stop because its error is small by luck
SMALL_BACKGROUND = 128  # sampled by strata, one for each row, from the first round on


@dataclass(frozen=True)
class Budget:
    samples: int  # the most that a row gets
    target: float | None
    seed: int
    enumerates: bool  # every coalition of a row pair is played, and a sample is one draw of the fill
    by_default: bool = False  # then a sampler may take fewer, for the same error

    @classmethod
    def of(cls, method: MethodSpec, enumerates: bool, draws: bool) -> "Budget":
        if enumerates and not draws:
            return cls(0, None, method.seed, True)
        if method.target_std_error is None:
            return cls(method.samples or DEFAULT_SAMPLES, None, method.seed, enumerates, not method.samples)
        return cls(method.max_samples or DEFAULT_MAX_SAMPLES, method.target_std_error, method.seed, enumerates)

    @property
    def samples_per_pair(self) -> int:
        """The samples in a pair of draws: two draws, or two orders with their reverses."""
        return 2 if self.enumerates else 4

    def rounds(self, fill_rows: int, stratify_small: bool = True) -> list[int]:
        """The pairs of draws in each. With a target, a round adds a third to what went before."""
        if not self.samples:
            return [fill_rows]
        if self.target is None:
            return [max(-(-self.samples // self.samples_per_pair), FEWEST_DRAW_PAIRS)]
        most = max(self.samples // self.samples_per_pair, FEWEST_DRAW_PAIRS)
        sizes: list[int] = []
        while (done := sum(sizes)) < most:
            size = max(done // 3, FIRST_ROUND)
            if fill_rows <= max(SMALL_BACKGROUND if stratify_small else 0, 2 * size):
                size = -(-size // fill_rows) * fill_rows
            sizes.append(size if done + 2 * size <= most else most - done)
        return sizes
