"""Published rows, back in Python."""

import datetime as dt
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused
from tests.examples import booster, mixed_rows


@pytest.fixture
def months(daily):
    """1 to 3 March, and 1 April with the keys of the first day."""
    daily.deliver("2024-04-01", daily.rows[:200])
    daily.set(reasons={"adverse": "higher", "top": 2, "when": {"above": 0}}).run()
    return daily


def test_periods(months):
    periods = {"2024": 800, "2024-03": 600, "2024-03-02..2024-04": 600, "2024-03-02": 200, dt.date(2024, 4, 1): 200}
    assert {period: len(shapjobs.read(months.job, period)) for period in periods} == periods
    for period, message in {
        "2023": "for 2023. The days run from",
        "2024-03-09": "for 2024-03-09",
        "March": "not a period",
    }.items():
        with pytest.raises(JobRefused, match=message):
            months.read(date=period)


@pytest.mark.parametrize("ids", [[7, 261], ["7", "261"], np.array([7.0, 261.0]), pd.Series([261, 7]), {7, 261}])
def test_keys(months, ids):
    found = months.read(date="2024-03", keys={"id": ids}, columns=["prediction"])
    assert found.column_names == ["prediction", "date"]
    assert found["prediction"].to_pylist() == months.read(date="2024-03")["prediction"].take([7, 261]).to_pylist()


def test_a_missing_key_is_named_but_one_without_reasons_is_not(months):
    without = min(set(range(200)) - set(months.read(table="reasons")["id"].to_pylist()))
    assert len(months.read(table="reasons", keys={"id": without})) == 0
    for call in (shapjobs.read, shapjobs.load, lambda *given, **keys: shapjobs.read(*given, table="reasons", **keys)):
        with pytest.raises(JobRefused, match="no explained row has id 300 in 2024-04"):
            call(months.job, "2024-04", keys={"id": [7, 300]})
    with pytest.raises(JobRefused, match="no column 'ID'"):
        months.read(keys={"ID": 7})


def test_only_the_parts_that_may_hold_a_key_are_read(daily):
    daily.set(cluster={"shard_rows": 50}).run()
    with mock.patch.object(
        pq.ParquetFile, "read_row_group", autospec=True, side_effect=pq.ParquetFile.read_row_group
    ) as read:
        assert len(daily.read(keys={"id": [7, 8]})) == 2
    assert read.call_count == 2  # its keys, and then its rows


@pytest.mark.parametrize("layout", ["nested", "wide"])
def test_load_gives_what_explain_does(daily, layout):
    reasons = {"adverse": "higher", "when": {"above": 0}}
    daily.set(output={"layout": layout}, reasons=reasons, cluster={"shard_rows": 70}).run()
    rows = daily.rows.drop(columns="id")
    loaded = shapjobs.load(daily.job, "2024-03")
    direct = shapjobs.explain(daily.model, rows, "interventional", background=rows[:40], reasons=reasons)
    for name in ("values", "std_errors", "base_values", "predictions", "sample_counts"):
        assert_allclose(getattr(loaded, name), getattr(direct, name), atol=1e-5)
    assert (loaded.features, loaded.fill_id, loaded.method) == (direct.features, direct.fill_id, "tree")
    assert [[own.code for own in row] for row in loaded.reasons] == [
        [own.code for own in row] for row in direct.reasons
    ]
    assert loaded.to_pandas().index.names == ["date", "id"]
    assert_allclose(loaded.to_pandas().loc["2024-03-02"].loc[201], direct.values[201], atol=1e-6)
    assert loaded.to_arrow("reasons") == daily.read(table="reasons")
    assert_allclose(loaded[:, "income"].to_shap().data, direct[:, "income"].to_shap().data, rtol=1e-6)
    assert_array_equal(loaded[:, "city"].to_shap().data, direct[:, "city"].to_shap().data)
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).values, loaded.values)


def test_days_of_different_models_are_refused_with_the_periods_that_can_be_loaded(months):
    rows, target = mixed_rows()
    booster(rows.drop(columns="noise"), target, 5).save_model(months.folder / "model.json")
    months.deliver("2024-04-02", months.rows[:200])
    months.run()
    for keys in (None, {"id": 7}):
        with pytest.raises(JobRefused, match=r"'2024-03-01\.\.2024-04-01', '2024-04-02'"):
            shapjobs.load(months.job, keys=keys)
    assert "noise" not in shapjobs.load(months.job, "2024-04-02").features
    assert len(shapjobs.load(months.job, keys={"id": 300})) == 1
    with pytest.raises(JobRefused, match="no output 'x'"):
        shapjobs.load(months.job, "2024-03", output="x")


def test_inputs_that_have_changed_are_not_shown(months):
    months.deliver("2024-03-02", months.rows[200:400].assign(income=1.0))
    incomes = shapjobs.load(months.job, "2024-03")[:, "income"].to_shap().data
    assert np.isnan(incomes[200:400]).all()
    assert_allclose(incomes[:200], months.rows["income"][:200])
