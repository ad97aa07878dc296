"""Models in MLflow: in folders, in runs and in a registry on SQLite."""

import importlib
import sys
from unittest import mock

import lightgbm
import mlflow
import numpy as np
import onnx
import pytest
import skl2onnx
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, Schema
from numpy.testing import assert_allclose
from sklearn import linear_model, neural_network, pipeline, preprocessing

import shapjobs
from shapjobs import JobRefused
from tests import oracle
from tests.examples import booster, margin_of, mixed_rows
from tests.jobs import states
from tests.models import catboost_models, onnx_models

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ROWS, TARGET = mixed_rows()
NUMBERS = ROWS[["income", "visits", "noise"]]
QUICK = {"pip_requirements": []}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """`risk` has the versions 1 and 2."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        experiment = mlflow.create_experiment("tests", artifact_location=str(folder / "artifacts"))
        for rounds in (8, 3):
            with mlflow.start_run(experiment_id=experiment):
                mlflow.xgboost.log_model(
                    booster(ROWS, TARGET, rounds), name="model", registered_model_name="risk", **QUICK
                )
        yield mlflow.MlflowClient()


def predictions(project, **options):
    return project.read(**options).sort_by("id")["prediction"].to_numpy()


def test_an_alias_is_resolved_and_recorded(client, daily):
    client.set_registered_model_alias("risk", "champion", 1)
    result = daily.set(model={"path": "models:/risk@champion", "format": "mlflow"}).run()
    assert (result.method, result.models) == ("tree", ["models:/risk/1"])
    for path in (
        f"runs:/{client.get_model_version('risk', 1).run_id}/model",
        "models:/risk/1",
        "models:/risk@champion",
    ):
        assert states(daily.set(model={"path": path}).run()) == ["unchanged"] * 3
    client.set_registered_model_alias("risk", "champion", 2)
    assert states(daily.run()) == ["kept"] * 3
    daily.run(date="2024-03-03", to="2024-03-03")
    assert daily.read(table="lineage")["model_uri"].to_pylist() == [f"models:/risk/{n}" for n in (1, 1, 2)]
    assert_allclose(predictions(daily)[400:], margin_of(mlflow.xgboost.load_model("models:/risk/2"))(ROWS[400:]))
    assert daily.set(model={"path": "models:/risk/latest"}).run(force=True).models == ["models:/risk/2"]


def test_versions_from_a_column_and_init(client, daily, cli):
    daily.deliver("2024-03-03", daily.rows[400:].assign(model_version=[1, 2] * 100))
    job, day = daily.folder / "made.yaml", daily.folder / "days/date=2024-03-03"
    fill = "--fill", "interventional", "--background", daily.folder / "background.parquet"
    assert cli("init", job, "--model", "models:/risk/{version}", "--data", day, *fill)[0] == 0
    job.write_text(job.read_text() + "cluster: {executor: serial}\n")
    assert (result := shapjobs.run(job)).models == ["models:/risk/1", "models:/risk/2"]
    assert (result.name, result.rows_explained) == ("risk", 200)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": "models:/risk/9"}, "MLflow: .*not found"),
        ({"path": "models:/risk@nobody"}, "nobody"),
        ({"path": "models:/risk/Production"}, "no version in the stage"),
        ({"path": "models:/risk/1", "format": None}, "needs `format: mlflow`"),
        ({"path": "rows"}, "no MLmodel file"),
    ],
)
def test_refusals(client, project, keys, message):
    with pytest.raises(JobRefused, match=message):
        project.set(model={"format": "mlflow"} | keys).run()


def test_without_a_tracking_uri_no_store_is_made(project, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(project.folder)
    with pytest.raises(JobRefused, match="set MLFLOW_TRACKING_URI"):
        project.set(model={"path": "models:/risk/1", "format": "mlflow"}).run()
    assert not list(project.folder.glob("ml*"))


def explained(folder, rows, **keys):
    return shapjobs.explain(folder, rows[:20], "interventional", background=rows[-10:], format="mlflow", **keys)


def linear():
    return pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())


FLAVOURS = {
    "skops": ("sklearn", lambda: linear().fit(NUMBERS, TARGET), "additive", {}),
    "pickle": ("sklearn", lambda: linear().fit(NUMBERS, TARGET), "additive", {"serialization_format": "cloudpickle"}),
    "nameless": ("sklearn", lambda: linear().fit(NUMBERS.to_numpy(), TARGET), "additive", {}),
    "booster": ("lightgbm", lambda: lightgbm.train({"verbose": -1}, lightgbm.Dataset(NUMBERS, TARGET), 3), "tree", {}),
    "wrapper": (
        "lightgbm",
        lambda: lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(NUMBERS, TARGET),
        "tree",
        {"serialization_format": "cloudpickle"},
    ),
}


@pytest.mark.parametrize("case", FLAVOURS)
def test_flavours_keep_their_fast_paths(tmp_path, case):
    flavour, fit, method, options = FLAVOURS[case]
    getattr(mlflow, flavour).save_model(fit(), tmp_path / "m", signature=infer_signature(NUMBERS), **QUICK, **options)
    found = explained(tmp_path / "m", NUMBERS)
    assert (found.method, found.features) == (method, tuple(NUMBERS))
    assert_allclose(found.predictions, mlflow.pyfunc.load_model(tmp_path / "m").predict(NUMBERS[:20]))
    with pytest.raises(JobRefused, match="needs `format: mlflow`"):
        shapjobs.explain(tmp_path / "m", NUMBERS, "path_dependent")


def test_catboost_and_onnx(tmp_path):
    mlflow.catboost.save_model(catboost_models.train(), tmp_path / "cat", **QUICK)
    graph, rows = onnx_models.typed_pipeline()
    mlflow.onnx.save_model(graph, tmp_path / "onnx", **QUICK)
    assert (
        explained(tmp_path / "cat", catboost_models.ROWS).method == explained(tmp_path / "onnx", rows).method == "tree"
    )


CODE = """
import mlflow

def doubled(rows):
    return rows * 2

class Rule(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        factor = float(open(context.artifacts["factor"]).read())
        return factor * model_input["income"] * model_input["visits"] + (model_input["city"] == "Oslo")
"""


@pytest.mark.cluster
@pytest.mark.parametrize("kind", ["pyfunc", "sklearn"])
def test_logged_code_and_artifacts_reach_the_workers(project, tmp_path_factory, monkeypatch, kind):
    (code := tmp_path_factory.mktemp("code") / "own_rule.py").write_text(CODE)
    (factor := code.with_name("factor")).write_text("3")
    options = {"code_paths": [code], **QUICK}
    with monkeypatch.context() as patch:
        patch.syspath_prepend(code.parent)
        own = importlib.import_module("own_rule")
        if kind == "pyfunc":  # its signature has a double where the data has integers, and text for a category
            signature = infer_signature(
                ROWS[["income", "visits", "city"]].astype({"visits": float, "city": object}).dropna()
            )
            signature.inputs.inputs[2]._required = False
            mlflow.pyfunc.save_model(
                project.folder / "m",
                python_model=own.Rule(),
                artifacts={"factor": str(factor)},
                signature=signature,
                **options,
            )
            expected = 3 * ROWS["income"] * ROWS["visits"] + (ROWS["city"] == "Oslo")
        else:
            fitted = pipeline.make_pipeline(preprocessing.FunctionTransformer(own.doubled), linear()).fit(
                NUMBERS, TARGET
            )
            mlflow.sklearn.save_model(fitted, project.folder / "m", serialization_format="cloudpickle", **options)
            expected = fitted.predict(NUMBERS)
        del sys.modules["own_rule"]
    code.unlink()
    project.set(model={"path": "m", "format": "mlflow"}, cluster={"workers": 1}).run()
    assert_allclose(predictions(project), np.asarray(expected, float))
    assert states(project.run()) == ["unchanged"]


class Product(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        inputs = np.asarray(model_input)
        assert inputs.dtype == np.float32
        return {"first": inputs[:, :1], "both": inputs[:, 0] * inputs[:, 1]}


@pytest.mark.parametrize("example", [NUMBERS.astype("f4"), NUMBERS.to_numpy("f4")], ids=["columns", "tensor"])
def test_a_pyfunc_gets_the_types_of_its_signature_and_may_answer_by_name(tmp_path, example):
    with mock.patch.object(Product, "__module__", "__main__"):  # so that it is saved by value
        mlflow.pyfunc.save_model(tmp_path / "m", python_model=Product(), signature=infer_signature(example), **QUICK)
    found = explained(tmp_path / "m", NUMBERS, features=list(NUMBERS))
    truth = oracle.against_background(
        lambda rows: np.c_[rows.income, rows.income * rows.visits], NUMBERS[:20], NUMBERS[-10:]
    )
    assert found.outputs == ("first", "both")
    assert_allclose(found.values, truth, atol=1e-5)


def test_onnx_as_mlflow_saves_it_with_its_weights_apart(project):
    net = neural_network.MLPRegressor(hidden_layer_sizes=(500,), max_iter=2).fit(NUMBERS.to_numpy(np.float32), TARGET)
    exported = skl2onnx.to_onnx(net, NUMBERS.to_numpy(np.float32)[:1])
    for tensor in exported.graph.initializer:  # only weights that are stored as bytes go to another file
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    mlflow.onnx.save_model(exported, project.folder / "logged", **QUICK)
    graph = onnx.load(project.folder / "logged/model.onnx", load_external_data=False).graph
    assert any(tensor.external_data for tensor in graph.initializer)
    project.set(model={"path": "logged", "format": "mlflow", "features": list(NUMBERS)}).run()
    assert_allclose(predictions(project), net.predict(NUMBERS.to_numpy(np.float32)), atol=1e-4)


@pytest.mark.parametrize("optional", ["bonus", "visits"])
def test_an_optional_input_is_a_player_if_the_data_has_it(project, optional):
    class Scorer(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return (model_input["income"] + model_input.get(optional, 0)).to_numpy()

    inputs = Schema([ColSpec("double", "income"), ColSpec("double", optional, required=False)])
    mlflow.pyfunc.save_model(
        project.folder / "logged", python_model=Scorer(), signature=ModelSignature(inputs), **QUICK
    )
    project.set(model={"path": "logged", "format": "mlflow"}).run()
    assert_allclose(predictions(project), ROWS["income"] + ROWS.get(optional, 0))
