"""Defines the two groups of rows that `diff` compares."""

import datetime as dt
from collections.abc import Collection
from typing import NamedTuple

from shapjobs.common.partition import Partition, as_span
from shapjobs.errors import JobRefused

NULL = "(null)"

Period = str | dt.date | None
Segment = tuple[str, str | None]  # a column and its value


class Group(NamedTuple):
    """Describes the rows of a period, or of a segment within it."""

    first: dt.date | None  # None for all days
    last: dt.date | None
    period: str  # in words, or "" for all days
    segment: Segment | None = None
    outside: bool = False  # whether it is all rows but the segment's

    @property
    def label(self) -> str:
        sign = "≠" if self.outside else "="
        rows = self.segment and f"{self.segment[0]} {sign} {NULL if self.segment[1] is None else self.segment[1]}"
        return ", ".join(filter(None, [self.period, rows])) or "all rows"

    def has(self, partition: Partition) -> bool:
        return not (self.first and self.last) or bool(partition.date and self.first <= partition.date <= self.last)


def groups_of(a: Period, b: Period, segment: str | None, against: str | None) -> tuple[Group, Group]:
    """Return the two groups. Without `b`, the segment is compared with `against`, or with all other rows."""
    if not (segment or (a and b)) or (against and not segment):
        raise JobRefused("say what to compare: two periods, with --a and --b, or a --segment --against another.")
    chosen, other = _segment(segment), _segment(against)
    first = _period(a)._replace(segment=chosen)
    second = _period(b or a)._replace(segment=other or chosen, outside=not (b or other))
    return refuse_shared_rows(first, second)


def refuse_shared_rows(first: Group, second: Group) -> tuple[Group, Group]:
    """Return the groups, or refuse them unless their periods or their segments are disjoint."""
    segment = first.segment
    are_disjoint = (
        segment and second.segment and segment[0] == second.segment[0] and (second.outside or segment != second.segment)
    )
    if not are_disjoint and not (first.last and second.last and _before(first, second) != _before(second, first)):
        raise JobRefused(
            f"{first.label} and {second.label} may share rows. Compare periods that do not overlap, or two values of "
            "one segment column."
        )
    return first, second


def _before(one: Group, other: Group) -> bool:
    return bool(one.last and other.first and one.last < other.first)


def _segment(text: str | None) -> Segment | None:
    if text is None:
        return None
    column, equals, value = text.partition("=")
    column = column.strip()
    if not (column and equals):
        raise JobRefused(f"{text!r} is not a segment. Write COLUMN=VALUE, such as channel=web.")
    return column, None if value.strip() == NULL else value


def as_published(group: Group, known: Collection[Segment]) -> Group:
    """Match the group's segment to a published one. Outer spaces are ignored if that gives exactly one match."""
    if group.segment is None or group.segment in known or group.segment[1] is None:
        return group
    column, value = group.segment[0], group.segment[1].strip()
    alike = [
        segment for segment in known if segment[0] == column and segment[1] is not None and segment[1].strip() == value
    ]
    return group._replace(segment=alike[0]) if len(alike) == 1 else group


def _period(period: Period) -> Group:
    return Group(None, None, "") if period is None else Group(*as_span(period))
