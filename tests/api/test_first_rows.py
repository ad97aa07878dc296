"""`input.keep_features`, and what was first published."""

import datetime as dt
import json

import joblib
import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

import shapjobs
from shapjobs import JobRefused


@pytest.fixture
def corrected(daily):
    """On 1 March, row 0 gets another income, row 1 leaves and row 900 joins."""
    daily.set(input={"keep_features": True}, reasons={"adverse": "higher"}).run()
    daily.first = {
        name: daily.read(date="2024-03-01", table=name) for name in ("explanations", "reasons", "inputs", "summary")
    }
    rows = daily.rows[:200].copy()
    rows.loc[0, "income"], rows.loc[1, "id"] = 99.0, 900
    daily.deliver("2024-03-01", rows)
    daily.run()
    return daily


def shown_inputs(cli, *arguments):
    (row,) = json.loads(cli("show", *arguments, "--json")[1])["rows"]
    return {share["feature"]: share["input"] for share in row["attributions"]}


def test_the_table_has_each_rows_inputs(daily):
    daily.set(input={"keep_features": True}, cluster={"shard_rows": 70}).run()
    table = daily.read(table="inputs")
    assert table.column_names == ["id", "inputs", "date"]
    items = pd.DataFrame([{"id": row["id"], **item} for row in table.to_pylist() for item in row["inputs"]])
    assert_allclose(items.query("feature == 'income'")["number"], daily.rows["income"])
    cities = items.query("feature == 'city'")
    assert cities["text"].fillna("").tolist() == daily.rows["city"].astype(object).fillna("").tolist()
    assert cities["number"].isna().all()
    assert shapjobs.Explainer.from_job(daily.job)(daily.rows[:5]).to_arrow("inputs")["id"].to_pylist() == list(range(5))


def test_first_gives_each_keys_earliest_rows(corrected):
    for name, first in corrected.first.items():
        found = corrected.read(date="2024-03-01", table=name, as_of="first")
        later = corrected.read(date="2024-03-01", table=name, keys={"id": 900}) if name != "summary" else first[:0]
        assert repr(found.to_pylist()) == repr([*first.to_pylist(), *later.to_pylist()])
    loaded = shapjobs.load(corrected.output, "2024-03-01", keys={"id": [0, 1, 900]}, as_of="first")
    assert_allclose(loaded[:, "income"].to_shap().data, corrected.rows["income"][[0, 1, 1]])


def test_show_says_that_rows_replaced_others_and_gives_the_first_with_their_inputs(corrected, cli):
    assert "replaced others" in (said := cli("show", corrected.job, 0)[1])
    assert "The explanations and the reasons differ" in said
    assert "are the same" in cli("show", corrected.job, 2)[1]
    assert not any(
        "replaced" in cli("show", corrected.job, *rest)[1] for rest in ([900], [300], [0, "--as-of", "first"])
    )
    assert "has replaced an earlier one" in cli("show", corrected.job, 0, "--history")[1]
    assert shown_inputs(cli, corrected.job, 0)["income"] == 99
    assert shown_inputs(cli, corrected.job, 0, "--as-of", "first")["income"] == corrected.rows["income"][0]
    assert shown_inputs(cli, corrected.job, 1, "--as-of", "first")["city"] == corrected.rows["city"][1]
    assert "`--as-of first`" in cli("show", corrected.job, 0, "--as-of", "2024-03-01T23:59:00Z")[2]


def test_first_is_refused_once_those_rows_are_dropped(corrected, cli):
    corrected.set(output={"keep_replaced_days": 0}).run()
    for call in (shapjobs.read, shapjobs.load):
        with pytest.raises(JobRefused, match="no longer kept"):
            call(corrected.job, "2024-03-01", keys={"id": 900}, as_of="first")
    assert "no longer kept" in cli("show", corrected.job, 0)[1]
    assert len(corrected.read(date="2024-03-02", as_of="first")) == 200


def test_inputs_are_erased_mirrored_and_expire(corrected, cli, monkeypatch):
    monkeypatch.setenv("SHAPJOBS_ERASURE_SECRET", "a secret that is long enough to be accepted")
    corrected.set(output={"mirror": {"path": "delta"}}).run()
    pd.DataFrame({"id": [0]}).to_csv(corrected.folder / "keys.csv", index=False)
    assert cli("forget", corrected.job, "--keys", corrected.folder / "keys.csv")[0] == 0
    files = list(corrected.folder.glob("**/inputs/**/*.parquet"))
    assert any("history" in path.parts for path in files)
    assert not any(0 in pd.read_parquet(path)["id"].tolist() for path in files)
    assert len(DeltaTable(corrected.folder / "delta/inputs").to_pyarrow_table()) == 599
    assert "replaced others" in cli("show", corrected.job, 2)[1]
    assert "replaced" not in cli("show", corrected.job, 900)[1]
    corrected.set(output={"keep_days": 1}).run()
    assert set(corrected.read(table="inputs", as_of="first")["date"].to_pylist()) == {dt.date(2024, 3, 3)}
    assert cli("verify", corrected.job)[0] == 0


def test_the_rows_of_a_repeated_key_keep_their_own_inputs(daily, cli):
    daily.deliver("2024-03-03", daily.rows[:3].assign(id=5, income=[1.0, 2.0, 3.0]))
    daily.set(input={"keep_features": True}).run()
    rows = json.loads(cli("show", daily.job, 5, "--json")[1])["rows"]
    assert [share["input"] for row in rows for share in row["attributions"] if share["feature"] == "income"] == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("keep_features", [False, True])
def test_words_have_their_weights_as_inputs_and_an_absent_one_is_marked(project, cli, keep_features):
    texts = pd.DataFrame({"body": ["refund invoice", "password login", "parcel late"] * 5})
    words = ColumnTransformer([("w", TfidfVectorizer(), "body")])
    model = Pipeline([("prep", words), ("classify", LogisticRegression())]).fit(
        texts, ["billing", "tech", "shipping"] * 5
    )
    joblib.dump(model, project.folder / "model.joblib")
    texts.to_parquet(project.folder / "background.parquet")
    texts.assign(id=range(15)).to_parquet(project.folder / "rows/part.parquet")
    project.settings["model"] = {"path": "model.joblib", "format": "sklearn"}
    project.set(players={"after_step": "prep"}, reasons={"adverse": "higher", "predicted_class": True, "top": 3})
    project.set(input={"keep_features": keep_features}).run()
    lines = [line for line in cli("show", project.job, 0)[1].splitlines() if "reason" in line]
    assert ["its input is 0" in line for line in lines] == [False, False, True]
    weights = words.transform(texts)
    assert_allclose(
        shapjobs.load(project.job, output="tech").to_shap().data,
        weights.toarray() if hasattr(weights, "toarray") else weights,
    )
    assert np.isfinite(list(shown_inputs(cli, project.job, 0).values())).all()


def test_the_first_rows_load_after_a_backfill_with_another_model(daily):
    daily.run()
    first = daily.values(date="2024-03-01")
    daily.set(fill={"background": {"path": "background.parquet", "rows": 9}}).run(date="2024-03-01", force=True)
    assert_allclose(shapjobs.load(daily.job, "2024-03-01", as_of="first").values, first)


def test_a_row_is_first_only_once(daily):
    daily.set(input={"keep": ["region"], "bad_rows": {"max_fraction": 0.5}})
    for region in "nse":
        daily.deliver("2024-03-01", daily.rows[:4].assign(region=region, city=["Atlantis", *daily.rows["city"][1:4]]))
        daily.run(date="2024-03-01")
    assert daily.read(table="rejected", as_of="first")["id"].to_pylist() == [0]
    with pytest.raises(JobRefused, match="no explained row has region 's'"):
        daily.read(keys={"region": "s"}, as_of="first")


@pytest.mark.parametrize(
    "ids", [np.arange(3, dtype=np.uint64) + np.uint64(2**63), np.float32([0.1, 0.2, 0.3]), pd.to_datetime([1, 2, 3])]
)
def test_keys_that_python_would_round(daily, ids):
    daily.deliver("2024-03-01", daily.rows[:3].assign(id=ids))
    daily.set(input={"keep_features": True}).run(date="2024-03-01")
    loaded = shapjobs.load(daily.output, keys={"id": ids[1:]})
    assert_allclose(loaded[:, "income"].to_shap().data, daily.rows["income"][1:3])
