"""`monitor.webhook`, against a receiver on loopback."""

import os
import time
from unittest.mock import Mock

import pytest

from shapjobs.output.sinks.webhook import post as post_json
from tests.crashes import Killed, killed_while_publishing
from tests.jobs import states
from tests.receiver import SECRET


@pytest.mark.slow
def test_drift_is_told_once(receiver, daily):
    daily.run()
    daily.run()
    daily.run(date="2024-03-03")
    (post,) = receiver.posts
    assert post.keys() == {"id", "event", "job", "date", "features", "text"}
    assert (post["event"], post["job"], post["date"]) == ("drift", "test", "2024-03-03")
    assert (list(post["features"]), post["features"]["income"]) == (["income", "the score"], "the input went null")
    assert "income: the input went null" in post["text"]


def test_failure_and_missing_input_are_told(receiver, daily, cli):
    assert cli("run", daily.job, "--date", "2024-03-09")[0] != 0
    daily.deliver("2024-03-02", daily.rows.drop(columns="debt"))
    assert cli("run", daily.job, "--date", "2024-03-02")[0] != 0
    told = [(post["event"], post["date"]) for post in receiver.posts]
    assert told == [("input_missing", "2024-03-09"), ("failed", "2024-03-02")]
    assert "debt" in receiver.posts[1]["text"]


def test_a_failed_run_says_that_nobody_was_told(receiver, daily, cli):
    receiver.answers = [404]
    assert "the webhook has not taken 1 event" in cli("run", daily.job, "--date", "2024-03-09")[2]


@pytest.mark.slow
def test_a_passing_fault_is_retried(receiver, daily):
    receiver.answers = [503, 429]
    assert not daily.run().warnings
    assert receiver.posts == [receiver.posts[0]] * 3


@pytest.mark.parametrize("answers", [[500] * 3, [404], [302], [None] * 3])
@pytest.mark.slow
def test_a_dead_receiver_fails_nothing_and_is_told_later(receiver, daily, cli, monkeypatch, caplog, answers):
    receiver.answers = list(answers)
    with monkeypatch.context() as patch:
        patch.setattr("shapjobs.output.sinks.webhook.POST_SECONDS", 0.2 if None in answers else 10)
        status, out, err = cli("run", daily.job)
    assert status == 0
    assert "the webhook has not taken 1 event" in out
    assert SECRET not in out + err + caplog.text
    assert states(daily.run(date="2024-03-01")) == ["unchanged"]
    daily.run()
    assert receiver.posts == [receiver.posts[0]] * (len(answers) + 1)


@pytest.mark.slow
def test_a_kill_loses_no_alert(receiver, daily):
    daily.run(date="2024-03-01")
    for step in range(0, 200, 7):
        try:
            with killed_while_publishing(step):
                daily.run(date="2024-03-03")
            break
        except Killed:
            pass
    daily.run(date="2024-03-01")
    assert step > 0
    assert {post["date"] for post in receiver.posts} == {"2024-03-03"}


@pytest.mark.slow
def test_the_address_is_never_stored_or_shown(receiver, daily, cli, monkeypatch):
    said = [cli(name, daily.job, *more) for name in ("plan", "run", "status", "report") for more in ([], ["--json"])]
    assert SECRET not in str(said)
    assert not [path for path in daily.output.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    monkeypatch.setenv("ALERT_URL", f"hooks/{SECRET}")
    status, _, message = cli("run", daily.job)
    assert status == 2
    assert "monitor.webhook" in message
    assert SECRET not in message
    del daily.settings["monitor"]
    assert states(daily.run()) == ["unchanged"] * 3


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_run_that_is_stopped_is_told_of(receiver, daily, monkeypatch, stop):
    monkeypatch.setattr("shapjobs.pipeline.driver._compute", Mock(side_effect=stop))
    with pytest.raises(stop):
        daily.run(date="2024-03-01")
    assert [(post["event"], "cancelled" in post["text"]) for post in receiver.posts] == [("failed", True)]


@pytest.mark.parametrize("fault", ["colour: red", "schedule: {cron: '${NOT_SET_ANYWHERE}'}", "output: {path: twice}"])
def test_a_job_file_that_is_refused_is_told_of(receiver, daily, cli, fault):
    (job := daily.job).write_text(job.read_text() + fault)
    assert (cli("plan", job)[0], receiver.posts) == (2, [])
    status, _, said = cli("run", job)
    (post,) = receiver.posts
    assert (status, post["event"], post["job"]) == (2, "failed", "test")
    assert said.removeprefix("error: ")[:60] in post["text"]


@pytest.mark.parametrize(
    "typo", ["{webhook:ADDRESS}", "{webhook=ADDRESS}", "{ADDRESS}", "{webhook:ADDRESS, webhook:ADDRESS}"]
)
def test_a_typo_does_not_print_the_address(daily, cli, typo):
    (job := daily.job).write_text(
        job.read_text() + "monitor: " + typo.replace("ADDRESS", f"http://127.0.0.1:9/{SECRET}")
    )
    status, out, err = cli("plan", job)
    assert status == 2
    assert SECRET not in out + err


@pytest.mark.parametrize(("wait", "posts"), [("7", 2), ("Fri, 01 Jan 2100 00:00:00 GMT", 1), ("3600", 1), ("soon", 2)])
@pytest.mark.slow
def test_retry_after_is_honoured(receiver, daily, monkeypatch, wait, posts):
    receiver.answers, receiver.headers = [429], {"Retry-After": wait}
    monkeypatch.setattr("shapjobs.output.sinks.webhook.time", clock := Mock(wraps=time, sleep=Mock()))
    daily.run()
    assert len(receiver.posts) == posts
    assert max(call.args[0] for call in clock.sleep.call_args_list) == (7 if wait == "7" else 0)


def card_text(body):
    assert body.keys() == {"type", "attachments"}
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["type"] == "AdaptiveCard"
    return attachment["content"]["body"][0]["text"]


@pytest.mark.parametrize(
    ("host", "text_of"),
    [
        ("prod-1.westus.logic.azure.com:443", card_text),
        ("default1.environment.api.powerplatform.com", card_text),
        ("example.webhook.office.com", card_text),
        ("chat.googleapis.com", lambda body: body.keys() == {"text"} and body["text"]),
        ("discord.com", lambda body: body.keys() == {"content"} and body["content"]),
        ("notchat.googleapis.com.example", lambda body: body["id"] and body["text"]),
    ],
)
def test_each_chat_service_gets_its_own_body(receiver, daily, monkeypatch, host, text_of):
    """Whatever the address, the request goes to the receiver on loopback."""
    on_loopback = os.environ["ALERT_URL"]
    monkeypatch.setenv("ALERT_URL", f"https://{host}/{SECRET}")
    monkeypatch.setattr("shapjobs.output.sinks.webhook.post", lambda _, *others: post_json(on_loopback, *others))
    daily.run()
    assert "income: the input went null" in text_of(*receiver.posts)


@pytest.mark.parametrize(("error", "posts", "is_taken"), [(429, 2, True), (413, 1, False)])
def test_a_failure_that_teams_answers_with_200_is_a_failure(receiver, daily, monkeypatch, error, posts, is_taken):
    on_loopback = os.environ["ALERT_URL"]
    monkeypatch.setenv("ALERT_URL", f"https://example.webhook.office.com/{SECRET}")
    monkeypatch.setattr("shapjobs.output.sinks.webhook.post", lambda _, *others: post_json(on_loopback, *others))
    receiver.bodies += [b"Delivery failed: the endpoint returned HTTP error %d" % error, b"1"]
    warnings = daily.run().warnings
    assert (len(receiver.posts), not warnings) == (posts, is_taken)
