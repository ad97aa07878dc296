"""Models that older libraries saved give those libraries' own predictions, or a refusal that says what is needed."""

import json
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
import xgboost
from numpy.testing import assert_allclose

import shapjobs
from shapjobs import JobRefused
from tests.examples import booster, margin_of, mixed_rows
from tests.models.checks import assert_exact
from tests.models.older.make import SHOWN, example

FOLDER = Path(__file__).with_name("older")
SKLEARN = {"2023": "1.3.2", "2024": "1.4.2"}
ROWS = example()[0][:SHOWN]
LEVELS = {"categories": {"c": [1, 2, 3]}}
years = pytest.mark.parametrize("year", SKLEARN)


@pytest.fixture(params=["xgboost", "treelite"])
def engine(request, monkeypatch):
    if request.param == "treelite":
        monkeypatch.setattr("shapjobs.models.formats.xgboost.installed_version", lambda: None)
    return request.param


def predictions(year, name, rows=ROWS, **keys):
    keys |= {"format": "sklearn"} if name.endswith("joblib") else {}
    if (year, name[:7]) == ("2024", "xgboost") and "sentinel" not in name and not name.endswith("joblib"):
        keys |= {"missing": np.nan}  # the rows hold -999, which these models took for a number
    return shapjobs.explain(FOLDER / year / name, rows, "interventional", background=rows, **keys).predictions


def own(year, name):
    return json.loads((FOLDER / year / "predictions.json").read_text())[name]


@years
@pytest.mark.parametrize("name", ["xgboost-classes.json", "xgboost-stopped.json"])
def test_boosters_that_say_all(year, name, engine):
    assert_allclose(predictions(year, name), own(year, name), atol=1e-5)


@years
@pytest.mark.parametrize(
    "name",
    ["xgboost-stopped.joblib", "xgboost-sentinel.joblib", "lightgbm-categories.txt", "lightgbm-categories.joblib"],
)
def test_other_files_that_say_all(year, name):
    assert_allclose(predictions(year, name), own(year, name), atol=1e-5)


@pytest.mark.parametrize("name", ["xgboost-sentinel.json", "xgboost-sentinel.ubj"])
@pytest.mark.slow
def test_a_saved_missing_is_used(name, engine):
    assert_allclose(predictions("2023", name), own("2023", name), atol=1e-5)
    assert_allclose(predictions("2024", name, missing=-999), own("2024", name), atol=1e-5)
    with pytest.raises(JobRefused, match="saved with -999"):
        predictions("2023", name, missing=0)


@years
@pytest.mark.parametrize("suffix", ["json", "ubj", "joblib"])
@pytest.mark.parametrize("rows", [ROWS, ROWS.astype({"c": int})], ids=["as categories", "as Parquet stores them"])
def test_categories_that_a_file_lacks_are_asked_for(year, suffix, rows, engine):
    name = f"xgboost-categories.{suffix}"
    with pytest.raises(JobRefused, match=r"model\.categories"):
        predictions(year, name, rows)
    assert_allclose(predictions(year, name, rows, **LEVELS), own(year, name), atol=1e-5)
    codes = ROWS.assign(c=ROWS["c"].cat.codes)
    assert_allclose(predictions(year, name, codes, categories={"c": "codes"}), own(year, name), atol=1e-5)


@pytest.mark.slow
def test_init_says_that_they_are_needed(tmp_path, cli):
    ROWS.to_parquet(data := tmp_path / "rows.parquet")
    model, job = FOLDER / "2024/xgboost-categories.json", tmp_path / "job.yaml"
    assert "model.categories" in cli("init", job, "--model", model, "--data", data, "--fill", "path_dependent")[1]
    assert cli("run", job)[0] == 2
    job.write_text(
        job.read_text()
        .replace("# categories:", "categories:")
        .replace("#   c: []", "  c: [1, 2, 3]")
        .replace("# missing: nan", "missing: nan")
        + "cluster: {executor: serial}"
    )
    assert cli("run", job)[0] == 0
    assert_allclose(shapjobs.read(tmp_path / "explained")["prediction"], own("2024", model.name), atol=1e-5)


@years
def test_also_inside_a_pipeline(year):
    rows, keys = ROWS.astype({"c": int}), {"pickled_with": SKLEARN[year], "features": list(ROWS)}
    with pytest.raises(JobRefused, match=r"model\.categories"):
        predictions(year, "xgboost-piped.joblib", rows, **keys)
    found = predictions(year, "xgboost-piped.joblib", rows, **keys, **LEVELS)
    assert_allclose(found, own(year, "xgboost-piped.joblib"), atol=1e-5)


@years
def test_the_old_binary_format_is_named(year):
    with pytest.raises(JobRefused, match=r"old binary format.*save it again as JSON"):
        predictions(year, "xgboost-binary.deprecated")


@years
@pytest.mark.parametrize("name", ["sklearn-forest.joblib", "sklearn-boosting.joblib", "sklearn-logistic.joblib"])
def test_a_pickle_from_another_scikit_learn_names_both_versions(year, name):
    if SKLEARN[year] == sklearn.__version__:
        return assert_allclose(predictions(year, name, output="probability"), own(year, name))
    with pytest.raises(JobRefused, match=f"scikit-learn {SKLEARN[year]}, and this is {sklearn.__version__}"):
        predictions(year, name)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_a_user_may_vouch_for_a_pickle_but_not_for_probabilities_above_1():
    if tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10):  # its trees take other arguments
        with pytest.raises(JobRefused, match=r"pickled by scikit-learn 1\.4\.2.*cannot load it"):
            predictions("2024", "sklearn-forest.joblib", pickled_with="1.4.2")
        return
    found = predictions("2024", "sklearn-forest.joblib", pickled_with="1.4.2")
    assert_allclose(found, own("2024", "sklearn-forest.joblib"))
    message = "monotonic_cst" if sklearn.__version__ == "1.4.2" else r"before scikit-learn 1\.4"  # it cannot predict
    with pytest.raises(JobRefused, match=message):
        predictions("2023", "sklearn-forest.joblib", pickled_with="1.3.2")
    with pytest.raises(JobRefused, match=message):
        shapjobs.explain(joblib.load(FOLDER / "2023/sklearn-forest.joblib"), ROWS, "path_dependent")


@pytest.mark.parametrize(
    ("attributes", "stated", "rounds"),
    [({"niter": "8"}, None, 3), ({}, "best", 3), ({}, "all", 8), ({"best_iteration": "7"}, None, 8)],
)
def test_the_rounds_after_early_stopping(tmp_path, attributes, stated, rounds):
    rows, target = mixed_rows()
    rows = rows.drop(columns="city")
    model = booster(rows, target)
    model.set_attr(**{"best_iteration": "2", "best_score": "0.1"} | attributes)
    model.save_model(path := tmp_path / "model.json")
    if stated:
        with pytest.raises(JobRefused, match=r"model\.iterations: `best` for the first 3.*all 8"):
            shapjobs.explain(path, rows, "path_dependent")
    found = shapjobs.explain(path, rows, "path_dependent", iterations=stated).predictions
    assert_allclose(found, margin_of(model, iteration_range=(0, rounds))(rows), atol=1e-6)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 2, "num_parallel_tree": 2},
        {"objective": "count:poisson"},
        {"booster": "dart", "rate_drop": 0.5},
    ],
)
@pytest.mark.filterwarnings("ignore:.*dart")
def test_without_xgboost_installed(tmp_path, monkeypatch, suffix, settings):
    rows, target = mixed_rows()
    rows["city"] = rows["city"].cat.codes
    model = booster(rows, target > 1, **settings)
    model.save_model(path := tmp_path / f"model.{suffix}")
    monkeypatch.setattr("shapjobs.models.formats.xgboost.installed_version", lambda: None)
    assert_exact(path, margin_of(model, iteration_range=(0, 5)), rows.head(5), rows.tail(9), cover=False, iterations=5)
    offset = np.linspace(-1, 1, len(rows))
    found = shapjobs.explain(path, rows.assign(start=offset), "path_dependent", offset_column="start").predictions
    margin = np.tile(offset[:, None], settings.get("num_class", 1))
    assert_allclose(found, model.predict(xgboost.DMatrix(rows, base_margin=margin), output_margin=True), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_a_pickle_that_a_function_loads_is_held_to_its_version_too(tmp_path):
    pickle = FOLDER / "2023/sklearn-logistic.joblib"
    (path := tmp_path / "score.py").write_text(f"import joblib\npredict = joblib.load({str(pickle)!r}).predict\n")
    with pytest.raises(JobRefused, match=r"scikit-learn 1\.3\.2.*pickled_with"):
        shapjobs.explain(path, ROWS, "interventional", background=ROWS, format="python")
