"""What a run does with a day, case by case."""

import datetime as dt

import pytest

from shapjobs.common.partition import Partition
from shapjobs.pipeline.plan.decision import Action, Arrived, Change, Facts, Neighbours, RowLoss, Stored, decide
from shapjobs.pipeline.request import Request

DAY = dt.date(2024, 3, 1)
REQUESTS = {
    "run": Request(),
    "run --date": Request(DAY, DAY),
    "backfill": Request(DAY, DAY, backfill=True),
    "run --force": Request(force=True),
    "run --date --force": Request(DAY, DAY, force=True),
    "backfill --only reasons": Request(DAY, DAY, backfill=True, only_reasons=True),
}
WAIT, LEAVE, KEEP, EMPTY, REDO, JOBS, OWN, NEAR, FAIL, WHY, WHICH, REFUSE = Action
NONE, UNREADABLE, EXPIRED, DAMAGED, WHOLE = Stored
NOTHING, UNFINISHED, FAULTY, SAME, NEW, FEWER, GONE = Arrived
OLD, UNSAID = {"loss": RowLoss.PAST_RETENTION}, {"loss": RowLoss.UNDECLARED}

# The facts, and the action for each of the requests in turn.
CASES = {
    "no input yet": (Facts(NONE, NOTHING), WAIT, WAIT, WAIT, WAIT, WAIT, WAIT),
    "a first export under way": (Facts(NONE, UNFINISHED), WAIT, WAIT, WAIT, WAIT, WAIT, WAIT),
    "a new day": (Facts(NONE, NEW), JOBS, JOBS, JOBS, JOBS, JOBS, WAIT),
    "a late day": (Facts(NONE, NEW, neighbours=Neighbours.ALIKE), NEAR, NEAR, JOBS, JOBS, JOBS, WAIT),
    "late, at a retrain": (Facts(NONE, NEW, neighbours=Neighbours.DIFFERENT), WHICH, WHICH, JOBS, JOBS, JOBS, WAIT),
    "nothing changed": (Facts(WHOLE, SAME), LEAVE, LEAVE, LEAVE, JOBS, JOBS, LEAVE),
    "a retrain, or new sided texts": (Facts(WHOLE, SAME, Change.VALUES), KEEP, KEEP, JOBS, JOBS, JOBS, OWN),
    "other reason codes": (Facts(WHOLE, SAME, Change.TABLES), KEEP, KEEP, REDO, JOBS, JOBS, REDO),
    "a correction": (Facts(WHOLE, NEW), OWN, OWN, JOBS, JOBS, JOBS, LEAVE),
    "a correction, and new sided texts": (Facts(WHOLE, NEW, Change.VALUES), OWN, OWN, JOBS, JOBS, JOBS, REFUSE),
    "an early day's correction": (Facts(WHOLE, NEW, early=True), JOBS, JOBS, JOBS, JOBS, JOBS, LEAVE),
    "an early day's lost file": (Facts(DAMAGED, SAME, early=True), OWN, OWN, JOBS, JOBS, JOBS, FAIL),
    "a lost file": (Facts(DAMAGED, SAME, Change.VALUES), OWN, OWN, JOBS, JOBS, JOBS, FAIL),
    "a broken input": (Facts(WHOLE, FAULTY), FAIL, FAIL, FAIL, FAIL, FAIL, LEAVE),
    "deleted rows": (Facts(WHOLE, FEWER), OWN, OWN, JOBS, JOBS, JOBS, LEAVE),
    "trimmed rows": (Facts(WHOLE, FEWER, **OLD), KEEP, KEEP, KEEP, KEEP, JOBS, LEAVE),
    "fewer rows, and no key": (Facts(WHOLE, FEWER, **UNSAID), WHY, WHY, WHY, WHY, JOBS, LEAVE),
    "a deleted day": (Facts(WHOLE, GONE), EMPTY, EMPTY, EMPTY, EMPTY, EMPTY, LEAVE),
    "a trimmed day": (Facts(WHOLE, GONE, **OLD), KEEP, KEEP, KEEP, KEEP, EMPTY, LEAVE),
    "a trimmed day, and other codes": (Facts(WHOLE, GONE, Change.TABLES, **OLD), KEEP, KEEP, REDO, REDO, EMPTY, REDO),
    "a trimmed day's lost file": (Facts(DAMAGED, GONE, **OLD), KEEP, FAIL, FAIL, FAIL, EMPTY, FAIL),
    "no rows, and no key": (Facts(WHOLE, GONE, **UNSAID), WHY, WHY, WHY, WHY, EMPTY, LEAVE),
    "an emptied day": (Facts(WHOLE, NOTHING), LEAVE, LEAVE, LEAVE, LEAVE, LEAVE, LEAVE),
    "an emptied day's lost file": (Facts(DAMAGED, NOTHING), EMPTY, EMPTY, EMPTY, EMPTY, EMPTY, FAIL),
    "an export under way": (Facts(WHOLE, UNFINISHED), KEEP, KEEP, KEEP, KEEP, KEEP, LEAVE),
    "an expired day": (Facts(EXPIRED, NEW), LEAVE, OWN, JOBS, LEAVE, JOBS, LEAVE),
    "an expired day that is trimmed": (Facts(EXPIRED, FEWER, **OLD), LEAVE, LEAVE, LEAVE, LEAVE, JOBS, LEAVE),
    "an expired day's broken input": (Facts(EXPIRED, FAULTY), LEAVE, FAIL, FAIL, LEAVE, FAIL, LEAVE),
    "an expired day without input": (Facts(EXPIRED, GONE), LEAVE, LEAVE, LEAVE, LEAVE, LEAVE, LEAVE),
    "a damaged manifest": (Facts(UNREADABLE, NEW, neighbours=Neighbours.ALIKE), FAIL, NEAR, JOBS, JOBS, JOBS, FAIL),
    "a damaged manifest without input": (Facts(UNREADABLE, NOTHING), FAIL, FAIL, FAIL, FAIL, FAIL, FAIL),
}


@pytest.mark.parametrize("case", CASES)
def test_a_day(case):
    facts, *actions = CASES[case]
    found = {name: decide(facts, request, Partition("date", DAY)) for name, request in REQUESTS.items()}
    assert found == dict(zip(REQUESTS, actions, strict=True))


@pytest.mark.parametrize("arrived", Arrived)
def test_reasons_for_another_kind_of_score_are_refused_whatever_has_arrived(arrived):
    request = REQUESTS["backfill --only reasons"]
    assert decide(Facts(WHOLE, arrived, Change.MEANING), request, Partition("date", DAY)) == REFUSE


@pytest.mark.parametrize(
    ("case", "action"),
    [
        ("a retrain, or new sided texts", JOBS),
        ("deleted rows", JOBS),
        ("other reason codes", REDO),
        ("an export under way", KEEP),
    ],
)
def test_a_job_without_days_uses_its_current_model(case, action):
    assert decide(CASES[case][0], Request(), Partition()) == action
