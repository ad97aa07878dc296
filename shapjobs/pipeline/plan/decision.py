"""Decides what a run does with one partition, as a pure function of a few facts. Nothing overrules it afterwards.

`judge` gathers the facts. docs/guides/retraining.md gives the same rules in words.
"""

from dataclasses import dataclass
from enum import Enum, auto

from shapjobs.common.partition import Partition
from shapjobs.pipeline.request import Request


class Stored(Enum):
    """Describes what the output holds of the partition."""

    NOTHING = auto()
    UNREADABLE = auto()  # its manifest cannot be read
    EXPIRED = auto()
    DAMAGED = auto()  # one of its files is missing or altered
    WHOLE = auto()


class Arrived(Enum):
    """Describes what the input holds of the partition."""

    NOTHING = auto()  # no rows, where none are published either
    UNFINISHED = auto()  # its files are being written, or the whole input has no rows
    FAULTY = auto()  # it cannot be read, or too many rows have no day
    SAME = auto()  # the rows that were published
    NEW = auto()  # other rows, and no fewer than were published
    FEWER = auto()  # some rows, but fewer than were published
    GONE = auto()  # no rows, although some are published


class RowLoss(Enum):
    """Says whether the job lets the partition lose rows."""

    ALLOWED = auto()
    PAST_RETENTION = auto()  # the input has dropped the rows for their age, so the published rows stay
    UNDECLARED = auto()  # the job has no input.retention_days, so the cause is unknown


class Change(Enum):
    """Says how today's job differs from the one with which the partition was published."""

    NONE = auto()
    TABLES = auto()  # some tables differ, and can be made from the published rows
    VALUES = auto()  # its rows would have to be explained again
    MEANING = auto()  # the job's reasons are for a score of another scale or class


class Neighbours(Enum):
    """Describes the models of the published days around a day that has come late."""

    NONE = auto()  # it is not late, or the job says which model scored it
    ALIKE = auto()
    DIFFERENT = auto()


class Action(Enum):
    """Lists what a run can do with a partition. The last four fail it, each with a different message."""

    WAIT = auto()  # its input has not arrived
    LEAVE = auto()  # it is up to date, or has expired
    KEEP = auto()  # its rows stay, although they are not what the job would give now
    EMPTY = auto()  # publish it without rows
    REBUILD = auto()  # make some tables again from the published rows
    EXPLAIN_WITH_JOBS_MODEL = auto()
    EXPLAIN_WITH_OWN_MODEL = auto()
    EXPLAIN_WITH_NEIGHBOURS_MODEL = auto()
    FAIL = auto()  # for a fault in what is stored or has arrived
    ASK_FOR_RETENTION = auto()
    ASK_FOR_MODEL = auto()
    REFUSE_REASONS = auto()


@dataclass(frozen=True)
class Facts:
    """Holds all that `decide` knows of a partition."""

    stored: Stored
    arrived: Arrived
    change: Change = Change.NONE
    loss: RowLoss = RowLoss.ALLOWED
    neighbours: Neighbours = Neighbours.NONE
    early: bool = False  # whether it was explained before its date


def decide(facts: Facts, request: Request, partition: Partition) -> Action:
    """Say what a run is to do with one partition."""
    if request.only_reasons:
        return _for_new_reasons(facts)
    has_input = facts.arrived in (Arrived.NEW, Arrived.FEWER, Arrived.FAULTY)
    if facts.stored == Stored.EXPIRED and not (request.first and has_input):
        return Action.LEAVE
    if facts.arrived == Arrived.FAULTY:
        return Action.FAIL
    if facts.stored in (Stored.NOTHING, Stored.UNREADABLE):
        return _for_a_new_day(facts, request, partition)
    if facts.arrived in (Arrived.FEWER, Arrived.GONE) and not request.forces_just(partition):
        if facts.loss == RowLoss.UNDECLARED:
            return Action.ASK_FOR_RETENTION
        if facts.loss == RowLoss.PAST_RETENTION:
            return _for_rows_that_stay(facts, request, partition)
    return _for_a_published_day(facts, request, partition)


def _for_a_new_day(facts: Facts, request: Request, partition: Partition) -> Action:
    if facts.stored == Stored.UNREADABLE and not (facts.arrived == Arrived.NEW and request.asks_for(partition)):
        return Action.FAIL
    if facts.arrived != Arrived.NEW:
        return Action.WAIT
    if request.replaces_model(partition) or facts.neighbours == Neighbours.NONE:
        return Action.EXPLAIN_WITH_JOBS_MODEL
    return Action.EXPLAIN_WITH_NEIGHBOURS_MODEL if facts.neighbours == Neighbours.ALIKE else Action.ASK_FOR_MODEL


def _for_a_published_day(facts: Facts, request: Request, partition: Partition) -> Action:
    """Decide for a published day whose rows may be replaced by whatever the input now has."""
    is_damaged = facts.stored == Stored.DAMAGED
    if facts.arrived == Arrived.UNFINISHED:
        return _for_rows_that_stay(facts, request, partition)
    if facts.arrived == Arrived.NOTHING:
        return Action.EMPTY if is_damaged else Action.LEAVE
    if facts.arrived == Arrived.GONE:
        return Action.EMPTY
    has_changed = facts.arrived != Arrived.SAME
    if not request.replaces_model(partition):
        if has_changed and facts.early:
            return Action.EXPLAIN_WITH_JOBS_MODEL
        if has_changed or is_damaged:
            return Action.EXPLAIN_WITH_OWN_MODEL
        return Action.LEAVE if facts.change == Change.NONE else Action.KEEP
    if has_changed or is_damaged or request.force or facts.change == Change.VALUES:
        return Action.EXPLAIN_WITH_JOBS_MODEL
    return Action.REBUILD if facts.change == Change.TABLES else Action.LEAVE


def _for_rows_that_stay(facts: Facts, request: Request, partition: Partition) -> Action:
    """Decide for a published day whose rows must stay, although the input no longer has them all."""
    if facts.stored == Stored.EXPIRED:
        return Action.LEAVE
    if facts.stored == Stored.DAMAGED:
        return Action.FAIL if request.asks_for(partition) else Action.KEEP
    return Action.REBUILD if facts.change == Change.TABLES and request.replaces_model(partition) else Action.KEEP


def _for_new_reasons(facts: Facts) -> Action:
    """Decide for `backfill --only reasons`, which never changes a day's rows or its values."""
    if facts.stored == Stored.NOTHING:
        return Action.WAIT
    if facts.stored in (Stored.UNREADABLE, Stored.DAMAGED):
        return Action.FAIL
    if facts.stored == Stored.EXPIRED or facts.change == Change.NONE:
        return Action.LEAVE
    if facts.change == Change.TABLES:
        return Action.REBUILD
    if facts.change == Change.VALUES and facts.arrived == Arrived.SAME:
        return Action.EXPLAIN_WITH_OWN_MODEL
    return Action.REFUSE_REASONS
