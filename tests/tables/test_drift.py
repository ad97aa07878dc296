import datetime as dt

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from tests.examples import booster, mixed_rows
from tests.jobs import states, use_scripted_model, values_of

START = dt.date(2024, 3, 1)


def deliver(project, day, count=400, change=lambda rows: rows):
    rows = change(mixed_rows(count, seed=100 + day)[0])
    project.deliver(START + dt.timedelta(day), rows.assign(id=np.arange(count)))


def drift(project, day):
    return project.read(table="drift", date=START + dt.timedelta(day)).to_pandas().set_index("feature")


def test_resamples_of_one_population_stay_quiet(daily):
    for day, count in enumerate([1, 400, 5, 30, 2000, 12, 60, 3, 150] * 5):
        deliver(daily, day, count)
    assert not daily.set(monitor={"alerts": {"beyond_usual": 0}}).run().drifted
    table = daily.read(table="drift").to_pandas()
    assert (table["psi"] > 0.25).sum() > 20, "the threshold alone would have alerted"


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda x: x * np.nan, "went null"), (lambda x: x * 0, "went constant"), (lambda x: x * 100, "left its range")],
)
def test_a_broken_feature_alerts_and_is_named(daily, cli, change, cause):
    for day in range(9):
        deliver(daily, day)
    assert cli("run", daily.job, "--fail-on-drift")[0] == 0
    deliver(daily, 9, change=lambda rows: rows.assign(income=change(rows["income"])))
    status, _, message = cli("run", daily.job, "--fail-on-drift")
    assert (status, f"income: the input {cause}" in message) == (3, True)
    assert drift(daily, 9)["alert"][["income", "visits", "debt"]].tolist() == [True, False, False]
    assert cli("run", daily.job, "--date", "2024-03-10", "--fail-on-drift")[0] == 3
    deliver(daily, 10, change=lambda rows: rows.assign(income=change(rows["income"])))
    assert "income" in daily.run().days[10].alerts, "a fault that lasts must not become the usual"
    assert "income" not in daily.set(monitor={"alerts": {"ignore": ["income"]}}).run(date="2024-03-10").days[0].alerts


def test_another_unit_is_named_though_it_stays_in_range_and_days_differ_widely(daily):
    for day in range(8):
        deliver(daily, day)
    deliver(daily, 8, change=lambda rows: rows.assign(income=rows["income"] * 0.5 + 2))
    days = daily.set(monitor={"alerts": {"beyond_usual": 1000}}).run().days
    assert [day.alerts for day in days[7:]] == [{}, {"income": "the input's mean jumped"}]


def test_the_measures_against_their_definitions(daily):
    for day in (0, 1):
        deliver(daily, day, 5000)
    deliver(daily, 2, 5000, lambda rows: rows.assign(income=rows["income"] * 2.5 + 1))
    daily.run()
    past, now = np.split(values_of(daily.read()).astype(float), [10_000])
    found = drift(daily, 2)
    assert found["mean_shift"].tolist() == pytest.approx(now.mean(axis=0) - past.mean(axis=0))
    ndcg = ndcg_score([np.abs(past).mean(axis=0)], [np.abs(now).mean(axis=0)])
    assert found["ndcg"].tolist() == pytest.approx([ndcg] * 5)
    deciles = np.quantile(past[:, 0], np.arange(1, 10) / 10)
    p, q = (np.bincount(np.digitize(each[:, 0], deciles)) / len(each) for each in (now, past))
    assert found["psi"]["income"] == pytest.approx(((p - q) * np.log(p / q)).sum(), rel=0.25)  # its bins are rounded


def test_an_empty_or_incomparable_baseline_says_so(daily, cli):
    daily.run(date=START, to="2024-03-02")
    rows = daily.rows.drop(columns="id")
    booster(rows, rows["noise"]).save_model(daily.folder / "model.json")
    assert "no alert (on 2024-03-03, 2 of the baseline's 2 days are not comparable" in cli("run", daily.job)[1]
    for day, note in {0: "the baseline is empty", 2: "2 days are not comparable"}.items():
        found = drift(daily, day)
        assert (found["alert"].any(), found["comparable"].any(), found["psi"].isna().all()) == (False, False, True)
        assert note in found["note"].iloc[0]


@pytest.mark.parametrize("baseline", [{"days": 1}, {"from": "2024-03-01", "to": "2024-03-01"}])
def test_restating_a_baseline_day_refreshes_what_depended_on_it(daily, cli, baseline):
    assert not daily.set(monitor={"baseline": baseline}).run().drifted
    rows = {path: digest for path, digest in daily.published().items() if "explanations/date=2024-03-02" in str(path)}
    deliver(daily, 0, change=lambda rows: rows.assign(income=rows["income"] + 50))
    assert states(daily.run(date=START)) == ["published", "refreshed", "refreshed"]
    assert drift(daily, 1)["alert"]["income"]
    assert rows.items() < daily.published().items()
    assert states(daily.run()) == ["unchanged"] * 3
    assert cli("verify", daily.job)[0] == 0


@pytest.mark.parametrize("change", [{"features": ["income", "id"]}, {"function": "twice"}])
def test_one_file_used_in_another_way_is_not_comparable(daily, change):
    use_scripted_model(daily, "pass")
    with (daily.folder / "model.py").open("a") as file:
        file.write("twice = lambda rows: rows[['id', 'income']]")
    daily.run(date=START)
    daily.set(model=change).run()
    assert not drift(daily, 1)["comparable"].any()


def test_a_baseline_day_that_could_not_be_read_is_tried_again(daily):
    daily.run(date=START)
    content = (summary := next(daily.output.glob("summary/*/*.parquet"))).read_bytes()
    summary.write_bytes(b"")
    assert [states(daily.run(date="2024-03-02")) for _ in range(2)] == [["published"], ["unchanged"]]
    summary.write_bytes(content)
    assert states(daily.run(date="2024-03-02")) == ["refreshed"]
    assert drift(daily, 1)["comparable"].all()
