import datetime as dt
import shutil

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from tests.examples import booster, mixed_rows
from tests.jobs import states, use_scripted_model, values_of
from tests.models.functions import with_function

START = dt.date(2024, 3, 1)


def deliver(project, day, count=400, change=lambda rows: rows):
    rows = change(mixed_rows(count, seed=100 + day)[0])
    project.deliver(START + dt.timedelta(day), rows.assign(id=np.arange(count)))


def drift(project, day):
    return project.read(table="drift", date=START + dt.timedelta(day)).to_pandas().set_index("feature")


@pytest.mark.slow
def test_resamples_of_one_population_stay_quiet(daily):
    for day, count in enumerate([1, 400, 5, 30, 2000, 12, 60, 3, 150] * 5):
        deliver(daily, day, count)
    assert not daily.set(monitor={"alerts": {"mode": "thresholds", "beyond_usual": 0}}).run().drifted
    table = daily.read(table="drift").to_pandas()
    assert (table["psi"] > 0.25).sum() > 20, "the threshold alone would have alerted"


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda x: x * np.nan, "went null"), (lambda x: x * 0, "went constant"), (lambda x: x * 100, "left its range")],
)
@pytest.mark.slow
def test_a_broken_feature_alerts_and_is_named(daily, cli, change, cause):
    for day in range(9):
        deliver(daily, day)
    assert cli("run", daily.job, "--fail-on-drift")[0] == 0
    deliver(daily, 9, change=lambda rows: rows.assign(income=change(rows["income"])))
    status, _, message = cli("run", daily.job, "--fail-on-drift")
    assert status == 3
    assert f"income: the input {cause}" in message
    assert drift(daily, 9)["alert"][["income", "visits", "debt"]].tolist() == [True, False, False]
    assert cli("run", daily.job, "--date", "2024-03-10", "--fail-on-drift")[0] == 3
    deliver(daily, 10, change=lambda rows: rows.assign(income=change(rows["income"])))
    assert "income" in daily.run().days[10].alerts, "a fault that lasts must not become the usual"
    daily.set(monitor={"alerts": {"ignore": ["income"]}})
    assert "income" not in daily.run(date="2024-03-10", to="2024-03-10", only="reasons").days[0].alerts


@pytest.mark.slow
def test_another_unit_is_named_though_it_stays_in_range_and_days_differ_widely(daily):
    for day in range(8):
        deliver(daily, day)
    deliver(daily, 8, change=lambda rows: rows.assign(income=rows["income"] * 0.5 + 2))
    days = daily.set(monitor={"alerts": {"mode": "thresholds", "beyond_usual": 1000}}).run().days
    assert [day.alerts for day in days[7:]] == [{}, {"income": "the input's mean jumped"}]


@pytest.mark.slow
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


def test_an_empty_baseline_says_so(daily):
    daily.run(date=START)
    found = drift(daily, 0)
    assert not found["alert"].any()
    assert not found["comparable"].any()
    assert found["psi"].isna().all()
    assert "the baseline is empty" in found["note"].iloc[0]


def retrain(project):
    """To a model in which other features matter."""
    rows = mixed_rows(2000, seed=7)[0]
    booster(rows, 3 * rows["noise"] + rows["income"], 12).save_model(project.folder / "model.json")


@pytest.fixture
def eight_days(daily):
    for day in range(8):
        deliver(daily, day)
    daily.run()
    return daily


@pytest.mark.parametrize(
    "change", [retrain, lambda project: project.set(fill={"kind": "path_dependent", "background": None})]
)
@pytest.mark.slow
def test_a_new_model_or_fill_alone_does_not_alert(eight_days, change):
    before = eight_days.published()
    change(eight_days)
    deliver(eight_days, 8)
    (day,) = eight_days.run(date="2024-03-09").days
    assert day.alerts == {}
    assert "8 of the baseline's 8 days had another model or fill" in day.drift_note
    assert before.items() < eight_days.published().items()
    restated = drift(eight_days, 8)
    eight_days.run(date=START, to="2024-03-09", force=True)
    for column in ("psi", "mean_shift", "baseline_mean_abs", "baseline_days"):  # these days are all in the sample
        assert restated[column].tolist() == pytest.approx(drift(eight_days, 8)[column].tolist(), abs=1e-6)


@pytest.mark.slow
def test_a_shift_on_the_day_of_a_retrain_alerts_that_day(eight_days):
    retrain(eight_days)
    deliver(eight_days, 8, change=lambda rows: rows.assign(noise=rows["noise"] / 10))  # its mean and range are sound
    alerts = eight_days.run(date="2024-03-09").days[0].alerts
    assert (list(alerts), alerts["noise"]) == (["noise", "the score"], "its attributions shifted")


@pytest.mark.slow
def test_inputs_are_still_checked_when_the_old_input_is_gone(eight_days):
    shutil.rmtree(eight_days.set(input={"retention_days": None}).folder / "days")
    retrain(eight_days)
    deliver(eight_days, 8, change=lambda rows: rows.assign(income=rows["income"] * 100 + 500))
    (day,) = eight_days.run(date="2024-03-09").days
    assert day.alerts == {"income": "the input left its range"}
    assert "their input is gone" in day.drift_note
    assert not drift(eight_days, 8)["comparable"].any()
    deliver(eight_days, 9, change=lambda rows: rows.assign(income=rows["income"] * 100 + 500))
    assert "income" in eight_days.run(date="2024-03-10").days[0].alerts, "its one comparable day is broken too"


@pytest.mark.slow
def test_an_input_with_one_value_a_day_changes_by_nature(daily):
    for day, value in enumerate([-1.0, -0.9, -0.8, -0.7, -0.6, -0.5, -0.4, -0.3, 2.0, np.nan]):
        deliver(daily, day, change=lambda rows, value=value: rows.assign(income=value))
    assert [day.alerts for day in with_function(daily, "rows.income.fillna(0) + rows.noise").run().days[7:]] == [
        {},
        {},
        {"income": "the input went null"},
    ]


@pytest.mark.parametrize("broken", [0.0, -999.0, 999.0, 0.042])
@pytest.mark.parametrize("days", [3, 8])
@pytest.mark.slow
def test_a_daily_input_that_breaks_alerts(daily, days, broken):
    for day, value in enumerate([*(4 + 0.1 * np.arange(days)), broken]):
        deliver(daily, day, change=lambda rows, value=value: rows.assign(income=value))
    *before, last = with_function(daily, "rows.income + rows.noise").run().days
    assert last.alerts == {"income": "the input left its range"}
    assert not any(day.alerts for day in before)


@pytest.mark.slow
def test_a_weekday_may_come_round_to_zero(daily):
    for day in range(9):
        deliver(daily, day, change=lambda rows, day=day: rows.assign(income=(day + 1.0) % 7))
    assert not with_function(daily, "rows.income + rows.noise").run().drifted


@pytest.mark.slow
def test_a_shift_that_hardly_moves_the_score_alerts_only_by_thresholds(daily):
    for day in range(9):
        deliver(daily, day, change=lambda rows, day=day: rows.assign(noise=rows["noise"] / (10 if day == 8 else 1)))
    assert not with_function(daily, "rows.income + 0.01 * rows.noise").run().drifted
    defaults = {"mode": "adaptive", "psi": 0.25, "ndcg": 0.9, "beyond_usual": 1.5, "impact": 0.15}
    assert set(states(daily.set(monitor={"alerts": defaults}).run(date=START, to="2024-03-09"))) == {"unchanged"}
    assert not daily.run(force=True).drifted
    strict = daily.set(monitor={"alerts": {"mode": "thresholds"}}).run(date=START, to="2024-03-09")
    assert strict.days[8].alerts == {"noise": "its attributions shifted"}
    assert set(states(daily.run())) == {"unchanged"}
    daily.set(monitor={"alerts": {"mode": "thresholds", "impact": 0.15}})
    assert not daily.run(date="2024-03-09", to="2024-03-09", only="reasons").days[0].alerts


@pytest.mark.slow
def test_a_range_is_left_by_its_own_width_however_far_from_zero_it_lies(daily):
    def pressure(day):
        return lambda rows: rows.assign(income=1000 + rows["income"] * (1 + 9 * (day == 2)) + 20 * (day == 2))

    for day in range(3):
        deliver(daily, day, change=pressure(day))
    assert with_function(daily, "rows.income").run().days[2].alerts["income"] == "the input left its range"


@pytest.mark.slow
def test_a_broken_input_is_named_without_the_feature_that_it_drags_along(daily):
    for day in range(9):
        deliver(daily, day, change=lambda rows, day=day: rows.assign(income=rows["income"] + 3 + 20 * (day == 8)))
    assert with_function(daily, "rows.income * (2 + rows.noise)").run().days[8].alerts == {
        "income": "the input left its range",
        "the score": "its mean rose from 5.964 to 45.43, through income (100%)",
    }
    assert drift(daily, 8)["psi"]["noise"] > 0.25


@pytest.mark.parametrize("baseline", [{"days": 1}, {"from": "2024-03-01", "to": "2024-03-01"}])
@pytest.mark.slow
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
def test_one_file_used_in_another_way_is_another_model(daily, change):
    use_scripted_model(daily, "pass")
    with (daily.folder / "model.py").open("a") as file:
        file.write("twice = lambda rows: rows[['id', 'income']]")
    daily.run(date=START)
    daily.set(model=change).run()
    assert "had another model" in drift(daily, 1)["note"].iloc[0]


def test_a_baseline_day_that_could_not_be_read_is_tried_again(daily):
    daily.run(date=START)
    content = (summary := next(daily.output.glob("summary/*/*.parquet"))).read_bytes()
    summary.write_bytes(b"")
    assert [states(daily.run(date="2024-03-02")) for _ in range(2)] == [["published"], ["unchanged"]]
    summary.write_bytes(content)
    assert states(daily.run(date="2024-03-02")) == ["refreshed"]
    assert drift(daily, 1)["comparable"].all()
