"""What a run does with a day, case by case."""

import datetime as dt

import pytest

from shapjobs.common.partition import Partition
from shapjobs.pipeline.plan.decision import Action, Arrived, Facts, Stored, decide
from shapjobs.pipeline.request import Request

DAY = dt.date(2024, 3, 1)
REQUESTS = {
    "run": Request(),
    "run --date": Request(DAY, DAY),
    "backfill": Request(DAY, DAY, backfill=True),
    "run --force": Request(force=True),
}
WAIT, LEAVE, KEEP, EMPTY, FAIL, JOBS, OWN, NEIGHBOURS = Action

# The facts, and the action for each of the requests in turn.
CASES = {
    "no input yet": (Facts(Stored.NOTHING, Arrived.NOTHING), WAIT, WAIT, WAIT, WAIT),
    "a new day": (Facts(Stored.NOTHING, Arrived.NEW), NEIGHBOURS, NEIGHBOURS, JOBS, JOBS),
    "nothing changed": (Facts(Stored.WHOLE, Arrived.SAME), LEAVE, LEAVE, LEAVE, JOBS),
    "a retrain": (Facts(Stored.WHOLE, Arrived.SAME, True, True), KEEP, KEEP, JOBS, JOBS),
    "other reason codes": (Facts(Stored.WHOLE, Arrived.SAME, True, False), KEEP, KEEP, KEEP, JOBS),
    "a correction": (Facts(Stored.WHOLE, Arrived.NEW), OWN, OWN, JOBS, JOBS),
    "a lost file": (Facts(Stored.DAMAGED, Arrived.SAME, True, True), OWN, OWN, JOBS, JOBS),
    "a deleted day": (Facts(Stored.WHOLE, Arrived.NOTHING), EMPTY, EMPTY, EMPTY, EMPTY),
    "an emptied day": (Facts(Stored.NO_ROWS, Arrived.NOTHING), LEAVE, LEAVE, LEAVE, LEAVE),
    "an export under way": (Facts(Stored.WHOLE, Arrived.BEING_WRITTEN), KEEP, KEEP, KEEP, KEEP),
    "an expired day": (Facts(Stored.EXPIRED, Arrived.NEW), LEAVE, OWN, JOBS, LEAVE),
    "an expired day without input": (Facts(Stored.EXPIRED, Arrived.NOTHING), LEAVE, LEAVE, LEAVE, LEAVE),
    "a damaged manifest": (Facts(Stored.UNREADABLE, Arrived.NEW), FAIL, NEIGHBOURS, JOBS, JOBS),
    "a damaged manifest without input": (Facts(Stored.UNREADABLE, Arrived.NOTHING), FAIL, FAIL, FAIL, FAIL),
}


@pytest.mark.parametrize("case", CASES)
def test_a_day(case):
    facts, *actions = CASES[case]
    found = {name: decide(facts, request, Partition("date", DAY)) for name, request in REQUESTS.items()}
    assert found == dict(zip(REQUESTS, actions, strict=True))


@pytest.mark.parametrize(("case", "action"), [("a retrain", JOBS), ("a correction", JOBS), ("a deleted day", KEEP)])
def test_a_job_without_days_uses_its_current_model_and_is_never_emptied(case, action):
    assert decide(CASES[case][0], Request(), Partition()) == action
