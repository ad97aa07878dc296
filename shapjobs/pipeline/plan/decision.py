"""What a run does with one partition, as a pure function of a few facts. `judge` gathers the facts."""

from dataclasses import dataclass
from enum import Enum, auto

from shapjobs.common.partition import Partition
from shapjobs.pipeline.request import Request


class Stored(Enum):
    """What the output holds of it."""

    NOTHING = auto()
    UNREADABLE = auto()  # its manifest
    EXPIRED = auto()
    NO_ROWS = auto()
    DAMAGED = auto()  # one of its files
    WHOLE = auto()


class Arrived(Enum):
    """What the input holds of it."""

    NOTHING = auto()
    BEING_WRITTEN = auto()
    SAME = auto()  # the rows that were published
    NEW = auto()


class Action(Enum):
    WAIT = auto()
    LEAVE = auto()
    KEEP = auto()  # its rows stay, although they are not what the job would give now
    EMPTY = auto()
    FAIL = auto()
    EXPLAIN_WITH_JOBS_MODEL = auto()
    EXPLAIN_WITH_OWN_MODEL = auto()
    EXPLAIN_WITH_NEIGHBOURS_MODEL = auto()


@dataclass(frozen=True)
class Facts:
    stored: Stored
    arrived: Arrived
    job_changed: bool = False  # in anything, since it was published
    values_changed: bool = False  # in something that needs its rows to be explained again


def decide(facts: Facts, request: Request, partition: Partition) -> Action:
    """A day keeps its model, unless the run is a backfill or is forced."""
    has_input = facts.arrived in (Arrived.SAME, Arrived.NEW)
    replaces_model = request.replaces_model(partition)
    first_time = Action.EXPLAIN_WITH_JOBS_MODEL if replaces_model else Action.EXPLAIN_WITH_NEIGHBOURS_MODEL
    again = Action.EXPLAIN_WITH_JOBS_MODEL if replaces_model else Action.EXPLAIN_WITH_OWN_MODEL
    if facts.stored == Stored.NOTHING:
        return first_time if has_input else Action.WAIT
    if facts.stored == Stored.UNREADABLE:
        return first_time if has_input and request.names(partition) else Action.FAIL
    if facts.stored == Stored.EXPIRED:
        return again if has_input and request.first else Action.LEAVE
    if not has_input:
        if facts.arrived == Arrived.BEING_WRITTEN or not partition.date:
            return Action.KEEP
        return Action.LEAVE if facts.stored == Stored.NO_ROWS else Action.EMPTY
    if facts.arrived == Arrived.NEW or facts.stored == Stored.DAMAGED or request.force:
        return again
    if facts.values_changed and replaces_model:
        return again
    return Action.KEEP if facts.job_changed else Action.LEAVE
