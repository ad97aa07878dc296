"""ONNX graphs from four converters, and by hand, against brute force through onnxruntime."""

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.special import comb, logit
from sklearn import decomposition, ensemble, linear_model, neural_network, pipeline, svm
from sklearn.base import clone

import shapjobs
from shapjobs import JobRefused
from tests.models.onnx_models import MIXED, TARGET, typed_pipeline

ROWS = MIXED.assign(city=MIXED["city"].cat.codes + 1).astype(np.float32)
FULL, NAMES = ROWS.fillna(0), list(ROWS)
BINARY, CLASSES = (TARGET > 1).astype(int), np.digitize(TARGET, [0.5, 1.5])
ONE_TENSOR = [("x", FloatTensorType([None, 5]))]


def runtime(graph, output=-1):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    kinds = {"tensor(float)": np.float32, "tensor(double)": float, "tensor(int64)": np.int64, "tensor(string)": object}

    def predict(rows):
        inputs = session.get_inputs()
        feeds = {i.name: (rows[[i.name]] if len(inputs) > 1 else rows).to_numpy(kinds[i.type]) for i in inputs}
        scores = pd.DataFrame(session.run(None, feeds)[output]).to_numpy(float)
        return scores[:, 1:] if scores.shape[1] == 2 else scores

    return predict


def by_definition(predict, rows, background):
    """Every order's steps, by way of the coalitions."""
    count = rows.shape[1]
    masks = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    row, mask, other = np.indices((len(rows), len(masks), len(background))).reshape(3, -1)
    mixtures = {
        name: np.where(masks[mask, i], rows[name].to_numpy()[row], background[name].to_numpy()[other])
        for i, name in enumerate(rows)
    }
    coalition_values = predict(pd.DataFrame(mixtures)).reshape(len(rows), len(masks), len(background), -1).mean(axis=2)
    weights = 1 / (count * comb(count - 1, masks.sum(axis=1) - masks.T)) * np.where(masks.T, 1, -1)
    return np.einsum("fc,rco->rfo", weights, coalition_values)


def check(graph, method, rows=FULL, predict=None, **keys):
    keys = keys if len(graph.graph.input) > 1 else keys | {"features": list(rows)}
    found = shapjobs.explain(graph, rows[:8], "interventional", background=rows[-6:], **keys)
    expected = by_definition(predict or runtime(graph), rows[:8], rows[-6:])
    assert found.method == method
    assert_allclose(found.values.reshape(expected.shape), expected, atol=2e-5)
    return found


def of_sklearn(estimator, target, rows=FULL):
    return skl2onnx.to_onnx(estimator.fit(rows.to_numpy(), target), rows.to_numpy()[:1])


def of_catboost(estimator, target, folder):
    estimator.set_params(iterations=5, depth=3, verbose=0, allow_writing_files=False, thread_count=1)
    estimator.fit(ROWS, target).save_model(str(folder / "model.onnx"), format="onnx")
    return onnx.load(folder / "model.onnx")


def of_booster(library, kind, target, **settings):
    if library == "xgboost":
        fitted = getattr(xgboost, f"XGB{kind}")(n_estimators=5, max_depth=3, **settings).fit(ROWS.to_numpy(), target)
        return onnxmltools.convert_xgboost(fitted, initial_types=ONE_TENSOR)
    fitted = getattr(lightgbm, f"LGBM{kind}")(
        n_estimators=5, verbose=-1, min_data_per_group=5, cat_smooth=1, **settings
    )
    return onnxmltools.convert_lightgbm(
        fitted.fit(ROWS.to_numpy(), target, categorical_feature=[3]), initial_types=ONE_TENSOR
    )


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "sklearn"])
def test_boosters_are_exact(library, tmp_path):
    def graph(kind, target):
        if library == "catboost":
            return of_catboost(getattr(catboost, f"CatBoost{kind}")(), target, tmp_path)
        if library == "sklearn":
            return of_sklearn(getattr(ensemble, f"GradientBoosting{kind}")(n_estimators=5), target)
        return of_booster(library, kind, target)

    rows = FULL if library == "sklearn" else ROWS
    check(graph("Regressor", TARGET), "tree", rows)
    binary = graph("Classifier", BINARY)
    assert check(binary, "tree", rows, lambda some: logit(runtime(binary)(some)), output="log_odds").outputs == (
        "value",
    )
    check(binary, "exact", rows, output="probability")
    assert check(graph("Classifier", CLASSES), "exact", rows, output="probability").outputs == ("0", "1", "2")
    margins = shapjobs.explain(graph("Classifier", CLASSES), rows, "interventional", background=rows, features=NAMES)
    assert (margins.method, margins.scale) == ("tree", "raw")


@pytest.mark.parametrize("target", [BINARY, np.array(["a", "b", "c"])[CLASSES]])
def test_a_forest_has_only_a_probability(target):
    assert check(of_sklearn(ensemble.RandomForestClassifier(4, random_state=0), target), "tree").scale == "probability"


def test_a_count_is_exact_before_its_link():
    graph = of_booster("lightgbm", "Regressor", np.abs(TARGET), objective="poisson")
    check(graph, "tree", ROWS, lambda some: np.log(runtime(graph)(some)))
    check(graph, "exact", ROWS, output="response")


def test_a_pipeline_with_an_input_for_each_column():
    graph, rows = typed_pipeline()
    assert check(graph, "tree", rows).features == tuple(rows)
    with pytest.raises(JobRefused, match="'visits' is missing"):
        shapjobs.explain(graph, rows.assign(visits=np.nan), "interventional", background=rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (neural_network.MLPClassifier(4, max_iter=20, random_state=0), BINARY),
        (linear_model.LogisticRegression(), CLASSES),
        (pipeline.make_pipeline(decomposition.PCA(3), ensemble.RandomForestRegressor(3, random_state=0)), TARGET),
    ],
)
def test_any_other_graph_is_asked(estimator, target):
    graph = of_sklearn(estimator, target)
    exact = check(graph, "exact")
    keys = {"features": NAMES, "method": {"kind": "sampled", "samples": 64}}
    sampled = shapjobs.explain(graph, FULL[:8], "interventional", background=FULL[-6:], **keys)
    assert (np.abs(sampled.values - exact.values) <= 5 * sampled.std_errors + 1e-5).all()


def by_hand(node, kind=TensorProto.FLOAT, opset=3, outputs=("y",), rows=None):
    graph = helper.make_graph(
        node if isinstance(node, list) else [node],
        "by hand",
        [helper.make_tensor_value_info("x", kind, [rows, 3])],
        [helper.make_tensor_value_info(name, kind, [None, None]) for name in outputs],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", opset)], ir_version=9
    )


@given(st.integers(0, 2**32), st.sampled_from([3, 5]))
@pytest.mark.slow
def test_every_kind_of_test_on_and_beside_its_threshold(seed, opset):
    """Two full trees of depth 2."""
    random = np.random.default_rng(seed)
    modes, columns, missing = (
        random.integers(0, 7 if opset == 5 else 6, 6),
        random.integers(0, 3, 6),
        random.integers(0, 2, 6),
    )
    splits, weights = random.choice([-1, 0.1, 2], 6).astype(np.float32), random.normal(size=8).astype(np.float32)
    if opset == 5:
        sets = np.tile(np.float32([-1, 2, np.nan]), (modes == 6).sum())
        keys = {
            "tree_roots": [0, 3],
            "nodes_modes": numpy_helper.from_array(modes.astype(np.uint8)),
            "nodes_featureids": columns,
            "nodes_splits": numpy_helper.from_array(splits),
            "nodes_truenodeids": [1, 0, 2, 4, 4, 6],
            "nodes_falsenodeids": [2, 1, 3, 5, 5, 7],
            "nodes_trueleafs": [0, 1, 1] * 2,
            "nodes_falseleafs": [0, 1, 1] * 2,
            "nodes_missing_value_tracks_true": missing,
            "leaf_targetids": [0] * 8,
            "leaf_weights": numpy_helper.from_array(weights),
            "membership_values": numpy_helper.from_array(sets) if len(sets) else None,
            "aggregate_function": seed % 2,
        }
    else:
        names = np.array(["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"])

        def with_leaves(values, fill):
            return [*values[:3].tolist(), *[fill] * 4, *values[3:].tolist(), *[fill] * 4]

        keys = {
            "nodes_treeids": [0] * 7 + [1] * 7,
            "nodes_nodeids": [*range(7)] * 2,
            "nodes_modes": with_leaves(names[modes], "LEAF"),
            "nodes_featureids": with_leaves(columns, 0),
            "nodes_values": with_leaves(splits, 0.0),
            "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * 2,
            "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * 2,
            "nodes_missing_value_tracks_true": with_leaves(missing, 0),
            "target_treeids": [0] * 4 + [1] * 4,
            "target_nodeids": [3, 4, 5, 6] * 2,
            "target_ids": [0] * 8,
            "target_weights": weights.tolist(),
            "base_values": [0.5],
            "aggregate_function": ["AVERAGE", "SUM"][seed % 2],
        }
    kind = "TreeEnsemble" if opset == 5 else "TreeEnsembleRegressor"
    graph = by_hand(helper.make_node(kind, ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **keys), opset=opset)
    values = np.float32([-1, 0.1, 2])
    values = np.r_[values, np.nextafter(values, np.float32(9)), np.nextafter(values, np.float32(-9)), np.float32("nan")]
    if (modes == 6).any():  # there onnxruntime drops a fraction, which the standard does not
        values = np.round(values)
    check(graph, "tree", pd.DataFrame(random.choice(values, (14, 3)), columns=list("abc")))


@pytest.mark.parametrize("step", ["Mul", "Div", "Add"])
def test_a_constant_after_the_trees_keeps_them_exact(step):
    graph = of_booster("xgboost", "Regressor", TARGET)
    last, output = graph.graph.node[-1], graph.graph.output[0].name
    last.output[0] = "unscaled"
    graph.graph.initializer.append(numpy_helper.from_array(np.float32([2.5]), "constant"))
    graph.graph.node.append(helper.make_node(step, ["unscaled", "constant"], [output]))
    if not any(each.domain == "" for each in graph.opset_import):
        graph.opset_import.append(helper.make_opsetid("", 15))
    check(graph, "tree", ROWS)


def test_listed_categories_reach_the_graph_as_their_codes():
    rows = MIXED.astype(dict.fromkeys(["income", "debt", "noise"], np.float32))
    levels, graph = ["Atlantis", *rows["city"].cat.categories], of_booster("xgboost", "Regressor", TARGET)
    coded = ROWS.assign(city=ROWS["city"].where(rows["city"].notna()))
    keys = {"features": NAMES, "categories": {"city": levels}}
    found = shapjobs.explain(graph, rows[:8], "interventional", background=rows[-30:], **keys)
    assert coded[-30:]["city"].isna().any()
    assert_allclose(found.values, by_definition(runtime(graph), coded[:8], coded[-30:])[..., 0], atol=2e-5)


def test_a_job_on_a_file(project, cli):
    graph, rows = typed_pipeline()
    onnx.save(graph, project.folder / "model.onnx")
    rows.assign(id=range(300)).to_parquet(project.folder / "rows/part.parquet")
    rows[-6:].to_parquet(project.folder / "background.parquet")
    assert project.set(model={"path": "model.onnx"}).run().method == "tree"
    assert_allclose(project.values()[:8], by_definition(runtime(graph), rows[:8], rows[-6:])[..., 0], atol=2e-5)
    project.settings["fill"] = {"kind": "path_dependent"}
    assert "training cover" in cli("plan", project.job)[2]
    (project.folder / "model.onnx").write_bytes(graph.SerializeToString()[:900])
    assert "cannot be read as a model of format onnx" in cli("plan", project.job)[2]


def test_what_a_graph_leaves_open():
    two = [helper.make_node("Neg", ["x"], ["y"]), helper.make_node("Abs", ["x"], ["z"])]
    rows, graph = FULL[NAMES[:3]], by_hand(two, outputs="yz")
    check(graph, "additive", rows, graph_output="z")
    for model, keys, message in (
        (graph, {}, "graph_output must say"),
        (graph, {"graph_output": "z"}, "List its 3 inputs"),
        (by_hand(two, rows=1), {}, "exactly 1 row"),
    ):
        with pytest.raises(JobRefused, match=message):
            shapjobs.explain(model, rows, "interventional", background=rows, **keys)


@pytest.mark.parametrize("zipmap", [False, True])
@pytest.mark.parametrize(
    "labels", [BINARY, np.take(["good", "bad"], BINARY), CLASSES], ids=["0 and 1", "text", "three"]
)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (svm.SVC(), {}),
        (svm.LinearSVC(), {"raw_scores": True}),
        (linear_model.LogisticRegression(), {"raw_scores": True}),
        (ensemble.GradientBoostingClassifier(n_estimators=5), {"raw_scores": True}),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_classifiers_margins_have_its_own_sign_and_are_no_probability(model, options, labels, zipmap):
    rows = FULL[NAMES[:3]]
    model = clone(model).fit(rows.to_numpy(), labels)
    options = options | ({} if isinstance(model, svm.LinearSVC) else {"zipmap": zipmap})
    graph = skl2onnx.to_onnx(model, rows.to_numpy()[:1], options={id(model): options})
    keys = {"background": rows[20:24], "features": list(rows)}
    result = shapjobs.explain(graph, rows[:20], "interventional", **keys)
    assert result.scale == "raw"
    assert_allclose(result.predictions, model.decision_function(rows.to_numpy()[:20]), atol=1e-3)
    with pytest.raises(JobRefused, match="gives none"):
        shapjobs.explain(graph, rows[:20], "interventional", output="probability", **keys)


def test_weights_in_a_second_file_are_frozen_with_the_graph(project):
    weights = numpy_helper.from_array(np.arange(3, dtype=np.float32)[:, None], "weights")
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])] for name, width in (("x", 3), ("y", 1))
    ]
    net = helper.make_graph([helper.make_node("MatMul", ["x", "weights"], ["y"])], "net", *ends, [weights])
    graph = helper.make_model(net, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(graph, project.folder / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    project.set(model={"path": "net.onnx", "features": ["income", "visits", "noise"]}).run()
    assert_allclose(project.read().sort_by("id")["prediction"], project.rows.eval("visits + 2 * noise"), atol=1e-5)
    (project.folder / "net.data").unlink()
    with pytest.raises(JobRefused, match=r"weights.*net\.data"):
        project.run()
