"""A day that is redone with its own model runs that model's code, whatever else the process has run."""

import os
import subprocess
import sys

import joblib
import pytest
import yaml
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import shapjobs
from shapjobs import JobRefused
from tests.jobs import states
from tests.models.functions import with_function

# The cap touches only rows unlike the background's, so the stored answers cannot notice that it changed.
IMPORTS = {
    "from a subfolder on the path": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/rules')\n"
    "import caps\ndef predict(rows):\n    return caps.capped(rows.id)\n",
    "at the top": "from limits import CAP\ndef predict(rows):\n    return rows.id.clip(upper=CAP)\n",
    "for rare rows": "def predict(rows):\n    if rows.id.max() < 9:\n        return rows.id\n"
    "    from limits import CAP\n    return rows.id.clip(upper=CAP)\n",
    "by name": "import importlib\ndef predict(rows):\n"
    "    return rows.id.clip(upper=importlib.import_module('limits').CAP)\n",
    "through a package": "from rules.caps import capped\ndef predict(rows):\n    return capped(rows.id)\n",
    "on its own path": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__))\nimport limits\n"
    "def predict(rows):\n    return rows.id.clip(upper=limits.CAP)\n",
}


def set_cap(project, cap):
    """With the same size and time, so that Python's own cache would miss the change."""
    (path := project.folder / "limits.py").write_text(f"CAP = {cap}\ndef capped(x):\n    return x.clip(upper=CAP)\n")
    os.utime(path, (1e9, 1e9))


def check_each_day_keeps_its_cap(daily):
    daily.settings["fill"] = {"kind": "reference", "reference": "zeros"}
    set_cap(daily, 100)
    daily.run(date="2024-03-01")
    set_cap(daily, 300)
    daily.deliver("2024-03-01", daily.rows[:150])
    assert states(daily.run()) == ["published"] * 3
    table = daily.read().sort_by("id").to_pandas()
    assert_array_equal(table["prediction"].round(6), table["id"].clip(upper=[100] * 150 + [300] * 400))
    assert states(daily.run()) == ["kept", "unchanged", "unchanged"]
    assert table.groupby("date")["model_id"].first().duplicated().tolist() == [False, False, True]
    assert not {"limits", "caps"} & sys.modules.keys()


@pytest.mark.parametrize("listed", [["limits.py", "rules/caps.py"], ["limits.py", "rules"]])
@pytest.mark.parametrize("how", IMPORTS)
@pytest.mark.slow
def test_a_function_and_its_helpers(daily, how, listed):
    (daily.folder / "rules").mkdir()
    (daily.folder / "rules/caps.py").write_text("from limits import capped\n")
    (daily.folder / "model.py").write_text(IMPORTS[how])
    daily.settings["model"] = {"path": "model.py", "format": "python", "features": ["id"], "files": listed}
    check_each_day_keeps_its_cap(daily)


@pytest.mark.cluster
def test_both_versions_in_one_worker(daily):
    (daily.folder / "model.py").write_text(IMPORTS["for rare rows"])
    daily.settings["model"] = {"path": "model.py", "format": "python", "features": ["id"], "files": ["limits.py"]}
    check_each_day_keeps_its_cap(daily.set(cluster={"workers": 1}))


@pytest.mark.slow
def test_a_pickle_and_the_module_beside_it(daily, monkeypatch):
    set_cap(daily, 100)
    monkeypatch.syspath_prepend(daily.folder)
    rows = daily.rows[["id"]][:50]
    model = make_pipeline(FunctionTransformer(__import__("limits").capped), LinearRegression())
    joblib.dump(model.fit(rows, rows["id"]), daily.folder / "model.joblib")
    del sys.modules["limits"]
    daily.settings["model"] = {"path": "model.joblib", "format": "sklearn"}
    with pytest.raises(JobRefused, match=r"uses limits\.py.*model\.files"):
        daily.run()
    daily.set(model={"files": ["limits.py"]})
    check_each_day_keeps_its_cap(daily)


def test_the_users_own_module_of_the_same_name_is_left_alone(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "limits", own := type(sys)("limits"))
    set_cap(project, 100)
    (project.folder / "model.py").write_text(IMPORTS["at the top"])
    keys = {"format": "python", "features": ["id"], "fill": {"kind": "reference", "reference": "zeros"}}
    assert shapjobs.explain(project.folder / "model.py", project.rows, **keys).predictions.max() == 100
    assert sys.modules["limits"] is own


@pytest.mark.parametrize("how", IMPORTS)
def test_a_module_that_is_not_listed_is_named(daily, how):
    (daily.folder / "rules").mkdir()
    (daily.folder / "rules/caps.py").write_text("from limits import capped\n")
    (daily.folder / "model.py").write_text(IMPORTS[how])
    set_cap(daily, 100)
    daily.settings["model"] = {"path": "model.py", "format": "python", "features": ["id"]}
    daily.settings["fill"] = {"kind": "reference", "reference": "zeros"}
    with pytest.raises(JobRefused, match=r"uses (limits|rules/caps)\.py.*model\.files"):
        daily.run()
    assert not daily.output.exists()


HERE = "pathlib.Path(__file__).parent"
READS = {
    "beside itself": f"W = float(({HERE} / 'weight').read_text())",
    "by its whole path": "W = float(open('FOLDER/weight').read())",
    "from the working directory": "W = float(np.loadtxt('weight'))",
    "if it is there": f"W = float(({HERE} / 'weight').read_text()) if ({HERE} / 'weight').exists() else 1",
    "or else a default": f"try:\n    W = float(({HERE} / 'weight').read_text())\nexcept Exception:\n    W = 1",
    "without Python's help": f"import pyarrow.csv as c\nW = float(c.read_csv({HERE} / 'weight').column_names[0])",
}


@pytest.mark.parametrize("how", READS)
def test_a_data_file_counts_in_the_id_or_refuses_the_job(daily, monkeypatch, how):
    monkeypatch.chdir(daily.folder)
    (weight := daily.folder / "weight").write_text("2\n")
    with_function(daily, "W * rows.income", READS[how].replace("FOLDER", str(daily.folder)))
    with pytest.raises(JobRefused, match=r"uses weight from its folder"):
        daily.run()
    daily.set(model={"files": ["weight"]}).run(date="2024-03-01")
    weight.write_text("3\n")
    daily.run(date="2024-03-02")
    table = daily.read().sort_by("id").to_pandas()
    assert_array_equal(table["prediction"], daily.rows["income"][:400] * ([2] * 200 + [3] * 200))
    assert table["model_id"].nunique() == 2


@pytest.mark.slow
def test_a_listed_file_that_is_read_in_place_must_still_be_the_frozen_one(daily):
    (weight := daily.folder / "weight").write_text("2")
    with_function(daily, "W * rows.income", f"W = float(open({str(weight)!r}).read())", files=["weight"]).run()
    weight.write_text("3")
    daily.deliver("2024-03-01", daily.rows[:9])
    with pytest.raises(JobRefused, match="differs from the copy that was frozen"):
        daily.run()


def test_nothing_but_what_is_listed_is_copied(project):
    (project.folder / "db_login.py").write_text("PASSWORD = 'made-up-for-this-test'")
    with_function(project, "rows.income", "if __name__ == '__main__':\n    import db_login").run()
    assert not [path for path in project.output.rglob("*") if path.is_file() and b"made-up" in path.read_bytes()]


@pytest.mark.parametrize("name", ["weight", "models/weight", "./models/weight"])
def test_files_start_at_the_model_or_at_the_job(project, name):
    with_function(project, "W * rows.income", READS["beside itself"], path="models/model.py", files=[name])
    (project.folder / "models").mkdir()
    (project.folder / "model.py").rename(project.folder / "models/model.py")
    (project.folder / "models/weight").write_text("2")
    project.run()
    assert_array_equal(project.read().sort_by("id")["prediction"], 2 * project.rows["income"])


def test_init_finds_the_module_beside_a_pickle_that_is_named_by_a_relative_path(project, cli, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "made.py").write_text("def ratio(rows):\n    return rows.assign(ratio=rows['a'] / rows['b'])\n")
    script = """
import joblib, made, pandas as pd
from sklearn import linear_model, pipeline, preprocessing
rows = pd.DataFrame({"a": [1.0, 2, 3], "b": [2.0, 5, 4]})
rows.to_parquet("few.parquet")
steps = preprocessing.FunctionTransformer(made.ratio), linear_model.Ridge()
joblib.dump(pipeline.make_pipeline(*steps).fit(rows, [0, 1, 2]), "model.joblib")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    status, _, said = cli("init", "new.yaml", "--model", "model.joblib", "--format", "sklearn", "--data", "few.parquet")
    assert status == 0, said
    assert yaml.safe_load((project.folder / "new.yaml").read_text())["model"]["files"] == ["made.py"]
