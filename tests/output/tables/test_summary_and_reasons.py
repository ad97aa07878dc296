"""`summary` and `reasons`, against the rows that they come from."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from shapjobs import JobRefused, RunFailed
from shapjobs.config.reasons import ReasonsSpec
from shapjobs.explainer.reasons import ReasonCodes
from shapjobs.monitoring.summary.histograms import EDGES
from shapjobs.monitoring.summary.totals import Summary
from tests.examples import booster
from tests.jobs import values_of

FEATURES = ["income", "debt", "visits", "city", "noise"]
CODES = {"R1": {"text": "Money", "features": ["income", "debt"]}}


@pytest.mark.slow
def test_the_summary_is_what_a_second_pass_would_give(project):
    rows = project.rows[FEATURES]
    booster(rows, rows["visits"] % 3, objective="multi:softprob", num_class=3).save_model(project.folder / "model.json")
    project.set(monitor={"segments": ["city", "visits"]}, cluster={"shard_rows": 70}).run()
    values, summary = values_of(project.read()).reshape(600, 3, 5), project.read(table="summary").to_pylist()
    assert len(summary) == (1 + 7 + 6) * 3 * 5
    for line in summary:
        labels = rows[line["segment_column"] or "city"].astype(object).map(str, na_action="ignore")
        inside = (labels == line["segment"] if line["segment"] else labels.isna()) | (not line["segment_column"])
        block, column = values[inside, int(line["output"])], FEATURES.index(line["feature"])
        own = block[:, column].astype(float)
        expected = [len(own), own.mean(), np.abs(own).mean(), own.std(), rows[inside].iloc[:, column].isna().mean()]
        assert_allclose([line[name] for name in ("rows", "mean", "mean_abs", "std", "null_rate")], expected, atol=1e-7)
        assert line["rank"] == 1 + list(np.argsort(-np.abs(block).mean(axis=0), kind="stable")).index(column)
        assert sum(bin["count"] for bin in line["histogram"]) == len(own)
        assert all(((bin["low"] <= own) & (own <= bin["high"])).sum() >= bin["count"] for bin in line["histogram"])


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_any_value_falls_in_its_bin(numbers):
    values = np.sort(np.array(numbers, np.float32))
    summary = Summary.from_text(Summary.of(values[:, None, None], values[:, None], pa.table({})).to_text())
    bins = np.repeat(summary.tallies.bins, summary.tallies.counts)
    assert ((EDGES[bins] <= values) & (values <= EDGES[bins + 1])).all()


def test_too_many_segments(project):
    with pytest.raises(JobRefused, match="'id' has more than 500 values"):
        project.set(monitor={"segments": ["id"]}).run()
    late = pd.concat([project.rows] * 8, ignore_index=True).assign(
        id=lambda rows: (rows.index - 4200).to_series().clip(0).values
    )
    late.to_parquet(project.folder / "rows" / "part.parquet")
    with pytest.raises(RunFailed, match="'id' has more than 500 values"):
        project.set(cluster={"shard_rows": 400}).run()


@pytest.mark.parametrize(("adverse", "sign"), [("higher", 1), ("lower", -1)])
def test_reasons_go_by_sign_with_codes_summed(project, adverse, sign):
    project.set(reasons={"top": 2, "adverse": adverse, "codes": CODES}).run()
    values = pd.DataFrame(project.values(), columns=FEATURES)
    sums = values.assign(R1=values["income"] + values["debt"]).drop(columns=["income", "debt"])
    expected = [
        (key, rank + 1, code, {"R1": "Money"}.get(code, code), sign * value, False)
        for key, row in (sign * sums).iterrows()
        for rank, (code, value) in enumerate(row[row > 0].nlargest(2).items())
    ]
    found = project.read(table="reasons", columns=["id", "rank", "code", "text", "value", "close_call"])
    assert [tuple(row.values()) for row in found.to_pylist()] == expected


@pytest.mark.slow
def test_a_rank_that_sampling_gets_wrong_is_a_close_call(project):
    project.set(reasons={"adverse": "higher", "top": 2}).run()
    exact = project.read(table="reasons").to_pandas()
    project.set(method={"kind": "sampled", "samples": 16}).run()
    both = project.read(table="reasons").to_pandas().merge(exact, "left", ["id", "rank"], suffixes=("", "_exact"))
    wrong = both["code"] != both["code_exact"]
    assert wrong.sum() > 10
    assert both["close_call"][wrong].mean() > 0.95
    project.set(method={"samples": 160}).run()
    assert project.read(table="reasons")["close_call"].to_numpy().mean() < both["close_call"].mean() / 3
    assert_array_equal(exact["close_call"], False)


def test_a_table_that_the_job_no_longer_asks_for_goes(project):
    project.set(reasons={"adverse": "higher", "top": 1}).run()
    del project.settings["reasons"]
    project.run()
    assert not (project.output / "reasons").exists()


def test_an_unknown_feature_in_a_code(project):
    with pytest.raises(JobRefused, match=r"no feature or group 'incom'\. Did you mean 'income'"):
        project.set(reasons={"adverse": "higher", "codes": {"R": {"text": "x", "features": ["incom"]}}}).run()


def test_a_reason_whose_interval_holds_zero_is_a_close_call():
    codes = ReasonCodes(ReasonsSpec(adverse="higher"), ["a"], ["value"])
    reasons = codes.of(np.ones((2, 1)), np.array([[0.5], [0.6]]), np.ones(2, np.bool_), np.zeros(2, int))
    assert reasons.close_call.tolist() == [False, True]


def test_the_range_of_an_input_spans_all_shards(project):
    project.set(cluster={"shard_rows": 50}).run()
    summary = project.read(table="summary").to_pandas().set_index("feature").drop("city")
    ends = project.rows[summary.index].astype("float32").agg(["min", "max"]).T
    assert np.array_equal(summary[["input_min", "input_max"]], ends)


def test_the_top_interactions_are_the_largest_of_either_sign(project):
    project.set(interactions={"top": "all"}).run()
    every = project.read(table="interactions")["value"].to_numpy().reshape(600, -1)
    project.set(interactions={"top": 1}).run()
    top = project.read(table="interactions")["value"].to_numpy()
    assert np.array_equal(np.abs(top), np.abs(every).max(axis=1))
    assert top.min() < 0 < top.max()


def test_an_excluded_feature_or_code_is_never_a_reason(project):
    codes = {"MONEY": {"text": "Money", "features": ["income", "debt"]}}
    project.set(reasons={"adverse": "higher", "top": 5, "codes": codes}).run()
    before, rows = project.read(table="reasons").to_pandas(), project.read()
    project.set(reasons={"adverse": "higher", "exclude": ["MONEY", "city"]}).run()
    after = project.read(table="reasons").to_pandas()
    kept = before[~before["code"].isin(["MONEY", "city"])]
    assert after[["id", "code", "value"]].to_numpy().tolist() == kept[["id", "code", "value"]].to_numpy().tolist()
    assert (after["rank"] == after.groupby("id").cumcount() + 1).all()
    assert project.read() == rows
    project.set(reasons={"adverse": "higher", "exclude": ["debt"]}).run()
    money = project.read(table="reasons").to_pandas().query("code == 'MONEY'")
    assert money["value"].tolist() == pytest.approx(project.values()[money["id"], 0])
    with pytest.raises(JobRefused, match="exclude"):
        project.set(reasons={"adverse": "higher", "exclude": ["age"]}).run()
