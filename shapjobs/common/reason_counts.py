"""Defines the counts that a run reports about reasons."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class ReasonCounts:
    """Counts the rows that were selected for reasons, and those among them with each notable outcome."""

    selected: int = 0
    fewer: int = 0  # rows that got some reasons, but fewer than `top`
    none: int = 0  # rows that got no reason
    close_calls: int = 0  # rows with a reason whose rank could change within the sampling error
    hidden: int = 0  # rows for which `exclude` hid what would have been a reason
    swapped_in: int = 0  # selected rows that model.minus would not have selected
    swapped_out: int = 0  # rows that only model.minus would have selected

    def __add__(self, other: "ReasonCounts") -> "ReasonCounts":
        return ReasonCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def in_words(self) -> str:
        """Return the counts as a phrase, which leaves out those that are 0."""
        remarks = {
            "got fewer reasons than `top`": self.fewer,
            "got no reason": self.none,
            "had a close call": self.close_calls,
            "had a reason that `exclude` left out": self.hidden,
        }
        phrases = [f"{self.selected:,} selected"]
        phrases += [f"{rows:,} {remark}" for remark, rows in remarks.items() if rows]
        if self.swapped_in or self.swapped_out:
            phrases.append(f"{self.swapped_in:,} swap in and {self.swapped_out:,} out")
        return "; ".join(phrases)
