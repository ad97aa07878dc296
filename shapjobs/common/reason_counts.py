"""How the rows that were selected for reasons fared."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class ReasonCounts:
    """Each is a number of rows."""

    selected: int = 0
    fewer: int = 0  # that got some reasons, but fewer than `top`
    none: int = 0
    close_calls: int = 0  # with a reason whose place is within the sampling error
    hidden: int = 0  # of which `exclude` hid what would have been a reason
    swapped_in: int = 0  # that model.minus would not have selected
    swapped_out: int = 0  # that only model.minus would have

    def __add__(self, other: "ReasonCounts") -> "ReasonCounts":
        return ReasonCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def in_words(self) -> str:
        swaps = f"; {self.swapped_in:,} swap in and {self.swapped_out:,} out" * bool(self.swapped_in + self.swapped_out)
        return (
            f"{self.selected:,} selected: {self.fewer:,} with fewer than `top`, {self.none:,} with none, "
            f"{self.close_calls:,} with a close call, {self.hidden:,} with one hidden by `exclude`{swaps}"
        )
