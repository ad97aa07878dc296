"""The oracle here is the user's outermost object, called on the frame that it was trained on."""

import datetime as dt
from decimal import Decimal

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import shapjobs
from shapjobs import JobRefused, RunFailed
from shapjobs.models.encoding.codecs import ColumnCodec
from tests.jobs import values_of

COUNT = 120
WORDS = ["north", "south", "east"]
DAYS = [dt.date(2020, 1, day) for day in (1, 2, 3)]


def objects(levels):
    return lambda codes: pd.Series([levels[code] for code in codes], dtype=object)


def typed(levels, dtype):
    return lambda codes: objects(levels)(codes).astype(dtype)


# Each makes a column from codes 0 to 3, where 3 is the gap if there is one.
STORABLE = {
    "text, None": objects([*WORDS, None]),
    "text, NaN": objects([*WORDS, np.nan]),
    "text as pandas infers it": lambda codes: pd.Series(list(objects([*WORDS, np.nan])(codes))),
    "nullable text": typed([*WORDS, "west"], "string"),
    "category": typed([*WORDS, None], "category"),
    "ordered category": typed([*WORDS, None], pd.CategoricalDtype([*WORDS, "unused"], ordered=True)),
    "integer category": lambda codes: pd.Series(pd.Categorical(10 * codes + 1)),
    "integers": typed([7, 0, -3, 12], "int16"),
    "large integers": typed([2**60 + i for i in range(4)], "int64"),
    "nullable integers": typed([7, 0, -3, None], "Int64"),
    "integers, None": objects([7, 0, -3, None]),
    "float32": typed([0.1, 0.2, 0.3, np.nan], "float32"),
    "nullable floats": typed([0.1, 0.2, 0.3, None], "Float64"),
    "booleans": typed([True, False, True, False], bool),
    "booleans, None": objects([True, False, True, None]),
    "booleans, NaN": objects([True, False, True, np.nan]),
    "nullable booleans": typed([True, False, True, None], "boolean"),
    "decimals": objects([Decimal("0.10"), Decimal("1.15"), Decimal("2.30"), None]),
    "dates": objects([*DAYS, None]),
    "times": typed([*DAYS, dt.date(2021, 1, 1)], "datetime64[ns]"),
    "periods": lambda codes: pd.Series(pd.period_range("2020-01", periods=4, freq="M")[codes]),
}
ONLY_IN_MEMORY = {
    "text, None and NaN": objects([*WORDS[:2], None, np.nan]),
    "intervals": lambda codes: pd.cut(pd.Series(codes), [-1, 0, 1, 2]),
}
STEPS = [
    lambda: OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    lambda: OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-2, encoded_missing_value=-1),
    lambda: make_pipeline(FunctionTransformer(), OneHotEncoder(handle_unknown="ignore")),
]
FINALS = [
    lambda: LogisticRegression(),
    lambda: RandomForestClassifier(3, random_state=0),
    lambda: KNeighborsClassifier(weights="distance", algorithm="brute"),
    lambda: xgboost.XGBClassifier(n_estimators=4),
    lambda: lightgbm.LGBMClassifier(n_estimators=4, min_child_samples=2, verbose=-1),
    lambda: lightgbm.LGBMClassifier(boosting="rf", n_estimators=4, subsample=0.7, subsample_freq=1, verbose=-1),
    lambda: catboost.CatBoostClassifier(4, verbose=0, allow_writing_files=False, thread_count=1),
]
WRAPPERS = [
    lambda model: model,
    lambda model: GridSearchCV(model, {"memory": [None]}, cv=2, error_score="raise"),
    lambda model: CalibratedClassifierCV(model, cv=2),
    lambda model: VotingClassifier([("only", model)], voting="soft"),
]


def example(make, random):
    codes = random.permutation(COUNT) % 4
    rows = pd.DataFrame({"age": random.normal(size=COUNT), "kind": make(codes)})
    return rows, ((codes == 3) | (codes == 1) & (rows["age"] > 0)).astype(int)


def random_model(random):
    step, final, wrap = (choices[random.integers(len(choices))] for choices in (STEPS, FINALS, WRAPPERS))
    return wrap(make_pipeline(make_column_transformer((StandardScaler(), ["age"]), (step(), ["kind"])), final()))


def two_player_values(predict, rows, background):
    """The definition, with frames mixed by pandas itself."""
    own = rows.loc[rows.index.repeat(len(background))].reset_index(drop=True)
    other = pd.concat([background] * len(rows), ignore_index=True)
    frames = other, other.assign(age=own["age"]), other.assign(kind=own["kind"]), own
    none, age, kind, both = (np.reshape(predict(frame), (len(rows), -1)).mean(axis=1) for frame in frames)
    return np.c_[age - none + both - kind, kind - none + both - age] / 2


def run_job(folder, model, rows, background, without_pandas_notes=False, **keys):
    for name, frame in {"rows": rows, "background": background}.items():
        table = pa.Table.from_pandas(frame, preserve_index=False)
        pq.write_table(table.replace_schema_metadata() if without_pandas_notes else table, folder / f"{name}.parquet")
    if isinstance(model, str):
        (folder / "model").write_text(model)
        keys |= {"format": "python", "features": list(rows)}
    else:
        joblib.dump(model, folder / "model")
    job = {
        "name": "test",
        "input": {"path": folder / "rows.parquet"},
        "model": {"path": folder / "model", "format": "sklearn"} | keys,
        "fill": {"kind": "interventional", "background": str(folder / "background.parquet")},
        "output": {"path": folder / "out"},
        "cluster": {"executor": "serial"},
    }
    shapjobs.run(job)
    return shapjobs.read(folder / "out").sort_by("source_row")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("column", [*STORABLE, *ONLY_IN_MEMORY])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_random_pipelines_over_every_kind_of_column(tmp_path, column, seed):
    random = np.random.default_rng([seed, *column.encode()])
    frame, target = example((STORABLE | ONLY_IN_MEMORY)[column], random)
    model = random_model(random).fit(frame, target)
    rows, background = frame[:10], frame[-8:]
    wanted = two_player_values(lambda some: model.predict_proba(some)[:, 1], rows, background)
    result = shapjobs.explain(model, rows, "interventional", background=background, output="probability")
    assert_allclose(result.predictions, model.predict_proba(rows)[:, 1], atol=1e-6)
    assert_allclose(result.values, wanted, atol=1e-5)
    if column in STORABLE:
        table = run_job(tmp_path, model, rows, background, bool(seed) and column != "periods", output="probability")
        assert_allclose(table["prediction"], model.predict_proba(rows)[:, 1], atol=1e-6)
        assert_allclose(values_of(table), wanted, atol=1e-5)


@pytest.mark.parametrize("column", [*STORABLE, *ONLY_IN_MEMORY])
def test_a_function_gets_the_very_values_of_the_frame(column):
    frame, _ = example((STORABLE | ONLY_IN_MEMORY)[column], np.random.default_rng(0))
    numbers = {text: i for i, text in enumerate(sorted(map(repr, frame["kind"])))}

    def model(rows):
        assert rows["kind"].dtype == frame["kind"].dtype
        return rows["age"] * np.array([numbers[repr(value)] for value in rows["kind"]])

    result = shapjobs.explain(model, frame[:10], "interventional", background=frame[-8:])
    assert_allclose(result.values, two_player_values(model, frame[:10], frame[-8:]), atol=1e-6)


@pytest.mark.parametrize(
    "column", ["category", "integer category", "booleans", "nullable integers", "float32", "large integers"]
)
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_bare_boosters(tmp_path, library, column):
    frame, target = example(STORABLE[column], np.random.default_rng(0))
    labels = ["kind"] if "category" in column or column == "booleans" else []
    if library == "catboost":
        frame["kind"] = frame["kind"].fillna("east") if column == "category" else frame["kind"]
        frame["kind"] = frame["kind"].astype(float) if "nullable" in column else frame["kind"]
    model = {
        "xgboost": xgboost.XGBRegressor(n_estimators=4, enable_categorical=True),
        "lightgbm": lightgbm.LGBMRegressor(n_estimators=4, min_child_samples=2, min_data_per_group=2, verbose=-1),
        "catboost": catboost.CatBoostRegressor(
            4, verbose=0, allow_writing_files=False, cat_features=labels, one_hot_max_size=9
        ),
    }[library].fit(frame, target)
    rows, background = frame[:10], frame[-8:]
    wanted = two_player_values(model.predict, rows, background)
    keys = {"categories": {"kind": list(frame["kind"].cat.categories)}} if "category" in column else {}
    assert_allclose(
        shapjobs.explain(model, rows, "interventional", background=background, **keys).values, wanted, atol=1e-5
    )
    assert_allclose(values_of(run_job(tmp_path, model, rows, background, **keys)), wanted, atol=1e-5)


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("fill", ["path_dependent", {"kind": "reference", "reference": {"age": 0, "kind": None}}])
@pytest.mark.parametrize("imputed", [None, np.nan, "not"])
def test_stored_gaps_become_those_that_the_fitted_steps_met(gap, fill, imputed):
    frame, target = example(objects([*WORDS, gap]), np.random.default_rng(0))
    imputer = SimpleImputer(missing_values=imputed, strategy="constant") if imputed != "not" else "passthrough"
    if imputed is None and gap is not None:
        imputer = FunctionTransformer()  # scikit-learn refuses NaN where it is to fill None
    steps = make_column_transformer(
        (make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore")), ["kind"]), remainder="passthrough"
    )
    model = make_pipeline(steps, DecisionTreeRegressor(random_state=0)).fit(frame, target)
    stored = pa.table({name: pa.array(frame[name], from_pandas=True) for name in frame})
    assert_allclose(shapjobs.explain(model, stored, fill).predictions, model.predict(frame))


def one_hot_tree(frame, target, step=None):
    steps = make_column_transformer((step or STEPS[0](), ["kind"]), remainder="passthrough")
    return make_pipeline(steps, DecisionTreeRegressor(random_state=0)).fit(frame, target)


@pytest.mark.parametrize("column", ["text, None", "text, NaN", "category", "booleans, NaN", "dates", "intervals"])
def test_a_reference_row_with_a_gap_beside_rows_without(column):
    frame, target = example((STORABLE | ONLY_IN_MEMORY)[column], np.random.default_rng(0))
    model, rows, reference = one_hot_tree(frame, target), frame.dropna()[:9], frame[frame["kind"].isna()][:1]
    result = shapjobs.explain(model, rows, {"kind": "reference", "reference": reference.iloc[0]})
    assert_allclose(result.values, two_player_values(model.predict, rows, reference), atol=1e-6)


@pytest.mark.parametrize(("column", "other"), [("text, None", "category"), ("integers", float)])
def test_rows_and_a_background_whose_types_the_model_tells_apart(column, other):
    frame, _ = example(STORABLE[column], np.random.default_rng(0))
    with pytest.raises(JobRefused, match="the same types"):
        shapjobs.explain(
            lambda rows: [len(repr(kind)) for kind in rows["kind"]],
            frame,
            "interventional",
            background=frame.astype({"kind": other}),
        )


def codes_of(rows):
    return rows.apply(lambda column: column.cat.codes)


def test_an_order_of_categories_that_parquet_loses_is_asked_for(tmp_path):
    frame, target = example(typed([9, 7, 5, 1], pd.CategoricalDtype([9, 7, 5, 1])), np.random.default_rng(0))
    model = one_hot_tree(frame, target, FunctionTransformer(codes_of))
    with pytest.raises(JobRefused, match=r"model\.categories"):
        run_job(tmp_path, model, frame, frame)
    table = run_job(tmp_path, model, frame, frame, categories={"kind": [9, 7, 5, 1]})
    assert_allclose(table["prediction"], model.predict(frame))


def test_nullable_integers_that_a_pipeline_passes_on():
    frame, target = example(STORABLE["nullable integers"], np.random.default_rng(0))
    model = make_pipeline(FunctionTransformer(), lightgbm.LGBMRegressor(n_estimators=3, verbose=-1)).fit(frame, target)
    assert_allclose(
        shapjobs.explain(model, frame, "path_dependent", features=list(frame)).predictions, model.predict(frame)
    )


def test_an_integer_category_in_a_row_of_floats():
    frame, target = example(STORABLE["integers"], np.random.default_rng(0))
    model = catboost.CatBoostRegressor(
        4, verbose=0, allow_writing_files=False, cat_features=["kind"], one_hot_max_size=9
    )
    result = shapjobs.explain(
        model.fit(frame, target), frame.iloc[0], {"kind": "reference", "reference": frame.iloc[3]}
    )
    assert_allclose([*result.predictions, *result.base_values], model.predict(frame.iloc[[0, 3]]))


TELLS_GAPS_APART = "def predict(rows):\n    return rows.age + [5 * (kind is None) for kind in rows.kind]\n"


def test_gaps_that_nothing_settles_are_asked_for(tmp_path):
    frame, _ = example(STORABLE["text, None"], np.random.default_rng(0))
    with pytest.raises(JobRefused, match=r"None and for NaN in 'kind'.*model\.gaps"):
        run_job(tmp_path, TELLS_GAPS_APART, frame, frame.dropna())
    for gap, extra in {"none": 5, "nan": 0}.items():
        table = run_job(tmp_path, TELLS_GAPS_APART, frame, frame.dropna(), gaps={"kind": gap})
        assert_allclose(table["prediction"], frame["age"] + extra * frame["kind"].isna())


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        ("rows.age + rows.kind.astype(str).str.len().fillna(4)", lambda kind: kind.astype(str).str.len().fillna(4)),
        ("rows.age + np.nan_to_num(np.tanh(rows.values)[:, 1])", lambda kind: np.tanh(kind.fillna(0).astype(float))),
    ],
)
def test_a_function_gets_nullable_integers_unless_it_fails_on_them(tmp_path, answer, wanted):
    frame, _ = example(STORABLE["nullable integers"], np.random.default_rng(0))
    table = run_job(tmp_path, f"import numpy as np\ndef predict(rows):\n    return {answer}\n", frame, frame)
    assert_allclose(table["prediction"], frame["age"] + wanted(frame["kind"]))


@pytest.mark.parametrize("final", [DecisionTreeRegressor(random_state=0), KNeighborsClassifier(1)])
def test_a_fault_in_our_conversion_is_caught(monkeypatch, final):
    frame, target = example(STORABLE["text, None"], np.random.default_rng(0))
    steps = make_column_transformer((STEPS[0](), ["kind"]), remainder="passthrough")
    model = make_pipeline(steps, final).fit(frame, target)
    monkeypatch.setattr(
        ColumnCodec, "decode", lambda self, x, decode=ColumnCodec.decode: decode(self, np.nan_to_num(x))
    )
    with pytest.raises((JobRefused, RunFailed), match=r"as it was passed|misread"):
        shapjobs.explain(model, frame, "interventional", background=frame.dropna())


def test_a_fault_in_our_coding_of_a_boosters_categories_is_caught(monkeypatch):
    frame, target = example(STORABLE["category"], np.random.default_rng(0))
    model = lightgbm.LGBMRegressor(n_estimators=4, min_child_samples=2, min_data_per_group=2, verbose=-1)
    monkeypatch.setattr("shapjobs.models.encoding.numbers.as_codes", lambda column, *_: (np.zeros(len(column)),) * 2)
    with pytest.raises(RunFailed, match="misread"):
        shapjobs.explain(model.fit(frame, target), frame, "path_dependent")


def test_a_fault_in_how_we_ask_for_a_margin_is_caught(monkeypatch):
    frame, target = example(STORABLE["integers"], np.random.default_rng(0))
    model = make_pipeline(StandardScaler(), FINALS[5]()).fit(frame, target)
    result = shapjobs.explain(model, frame, "interventional", background=frame[:9])
    assert_allclose(1 / (1 + np.exp(-result.predictions)), model.predict_proba(frame)[:, 1])
    monkeypatch.setattr(
        "shapjobs.models.formats.lightgbm.wrapper_raw", lambda own, x, _: own.predict(x, raw_score=True)
    )
    with pytest.raises(RunFailed, match="misread"):
        shapjobs.explain(model, frame, "interventional", background=frame[:9], method="exact")


def test_a_wrapper_takes_the_gaps_that_its_members_take():
    frame, target = example(STORABLE["float32"], np.random.default_rng(0))
    model = BaggingClassifier(make_pipeline(SimpleImputer(), LogisticRegression()), 2, random_state=0).fit(
        frame, target
    )
    result = shapjobs.explain(model, frame, "interventional", background=frame[:5], output="probability")
    assert_allclose(result.predictions, model.predict_proba(frame)[:, 1])


NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)).clip(0), columns=["a", "b", "c"])
TARGET = NUMBERS["a"] - 3 * (NUMBERS["b"] == 0)
CONTAINERS = {
    "lists": lambda frame: frame.to_numpy().tolist(),
    "sparse matrix": lambda frame: sparse.csr_matrix(frame.to_numpy()),
    "sparse frame": lambda frame: frame.astype(pd.SparseDtype(float, 0)),
    "integer names": lambda frame: frame.set_axis([7, 3, 5], axis=1),
    "two levels of names": lambda frame: frame.set_axis(pd.MultiIndex.from_product([["p"], list("xyz")]), axis=1),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=3),
        make_pipeline(StandardScaler(with_mean=False), xgboost.XGBRegressor(n_estimators=3)),
        DecisionTreeRegressor(max_depth=3),
    ],
    ids=["xgboost", "pipeline", "tree"],
)
@pytest.mark.filterwarnings("ignore")
def test_rows_in_everyday_containers(container, model):
    rows = CONTAINERS[container](NUMBERS)
    model.fit(rows, TARGET)
    result = shapjobs.explain(model, rows, "interventional", background=rows)
    assert_allclose(result.predictions, model.predict(rows), atol=1e-6)
    assert result.method == "tree"


def test_one_row_alone():
    model = xgboost.XGBRegressor(n_estimators=3).fit(NUMBERS, TARGET)
    wanted = shapjobs.explain(model, NUMBERS[:1], "path_dependent").values
    for row in (NUMBERS.iloc[0][::-1], NUMBERS.iloc[0].to_numpy(), list(NUMBERS.iloc[0])):
        assert_allclose(shapjobs.explain(model, row, "path_dependent").values, wanted)
    with pytest.raises(JobRefused, match="Pass a pandas or Polars frame"):
        shapjobs.explain(model, 7, "path_dependent")


def test_a_function_gets_the_labels_of_its_frame():
    rows = CONTAINERS["integer names"](NUMBERS)
    result = shapjobs.explain(lambda frame: 2 * frame[3], rows, {"kind": "reference", "reference": "zeros"})
    assert_allclose(result.values, 2 * rows * [0, 1, 0])


def test_the_folds_of_a_cross_validation_are_averaged():
    settings, data = {"verbose": -1, "min_data_in_leaf": 3}, lightgbm.Dataset(NUMBERS, TARGET)
    folds = lightgbm.cv(settings, data, 3, nfold=2, stratified=False, return_cvbooster=True)["cvbooster"]
    wanted = np.mean(folds.predict(NUMBERS, pred_contrib=True), axis=0)
    assert_allclose(shapjobs.explain(folds, NUMBERS, "path_dependent").values, wanted[:, :-1], atol=1e-6)
