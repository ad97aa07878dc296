"""Trees and scorecards over columns that the user's own steps derive from a few inputs."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder, OrdinalEncoder

from shapjobs.models.formats.sklearn.steps import reads
from shapjobs.models.formats.sklearn.steps.symbols import Untraceable
from shapjobs.models.formats.sklearn.steps.tracing import traced
from tests.solvers.joint.cases import (
    BAD,
    NUMBERS,
    RISK,
    ROWS,
    assert_exact,
    assert_sampled,
    explained,
    probability,
    strategy,
)


def ratios(rows):
    burden = rows["debt"] / rows["income"]
    return rows.assign(burden=burden, cost=burden * rows.rate, young=np.where(rows["age"] < 40, rows["rate"], np.nan))


def over_ratios(final, step=None):
    codes = make_column_transformer((OrdinalEncoder(), ["town", "trade"]), remainder="passthrough")
    return make_pipeline(step or FunctionTransformer(ratios), codes, final)


def lgbm(kind=lightgbm.LGBMRegressor):
    return kind(n_estimators=12, learning_rate=0.3, min_child_samples=5, verbose=-1, n_jobs=1)


def scorecard(final):
    bins = KBinsDiscretizer(5, quantile_method="averaged_inverted_cdf")
    columns = make_column_transformer((OneHotEncoder(), ["trade"]), (bins, ["burden", "cost", "age"]))
    return make_pipeline(FunctionTransformer(ratios), columns, final)


def with_categories(rows):
    return ratios(rows).drop(columns="town").astype({"trade": pd.CategoricalDtype(list("abcde"))})


MODELS = {
    "lightgbm": over_ratios(lgbm()),
    "xgboost with categories": make_pipeline(
        FunctionTransformer(with_categories), xgboost.XGBRegressor(n_estimators=8, enable_categorical=True, n_jobs=1)
    ),
    "deep forest": over_ratios(RandomForestRegressor(3, random_state=0)),
    "scorecard": scorecard(Ridge()),
    "blend": VotingRegressor([("trees", over_ratios(lgbm())), ("card", scorecard(Ridge()))]),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_they_are_exact(name):
    model = MODELS[name].fit(ROWS, RISK)
    assert_exact(model, model.predict)
    assert_exact(model, model.predict, groups={"money": ["income", "debt"], "who": ["age", "trade"]})


@pytest.fixture(scope="module")
def booster():
    return over_ratios(lgbm()).fit(ROWS, RISK)


@pytest.mark.parametrize("size", [1, 64, 65, 128, 300])
def test_backgrounds_of_any_size_and_lists_that_must_grow(booster, size, monkeypatch):
    monkeypatch.setattr("shapjobs.solvers.joint.masked.FIRST_CAPACITY", 3)
    assert_exact(booster, booster.predict, ROWS[:2], ROWS[-size:])


@settings(max_examples=6)
@given(st.lists(st.sets(st.sampled_from(NUMBERS), min_size=2), min_size=1, max_size=4), st.integers(0, 99))
@pytest.mark.slow
def test_any_overlap_of_inputs(sets, seed):
    def products(rows):
        return pd.DataFrame({f"p{i}": np.sin(rows[sorted(each)].prod(axis=1)) for i, each in enumerate(sets)})

    forest = RandomForestRegressor(2, max_depth=7, random_state=seed)
    model = make_pipeline(FunctionTransformer(products), forest).fit(ROWS[NUMBERS], RISK)
    assert_exact(model, model.predict, ROWS[NUMBERS][seed : seed + 2], ROWS[NUMBERS][-20:])


@pytest.mark.parametrize(
    ("model", "target"),
    [(over_ratios(lgbm(lightgbm.LGBMClassifier)), np.digitize(RISK, [0, 1])), (scorecard(LogisticRegression()), BAD)],
    ids=["trees", "scorecard"],
)
@pytest.mark.slow
def test_probabilities_are_sampled_from_the_margins(model, target, monkeypatch):
    model.fit(ROWS, target)
    assert_sampled(model, probability(model), background=ROWS[-140:], output="probability")
    assert "from the model's margins" in strategy(monkeypatch, model, output="probability", method="sampled")


@pytest.mark.slow
def test_a_row_gets_the_same_values_in_any_batch(booster):
    assert np.array_equal(explained(booster, ROWS[:70]).values[69], explained(booster, ROWS[69:70]).values[0])


def rare_branch(rows):
    rows = rows.copy()
    rows["burden"] = rows["debt"] / rows["income"]
    rows.loc[rows["age"] > 100, "burden"] = 0
    return rows


def test_a_branch_that_no_background_row_takes():
    model = over_ratios(lgbm(), FunctionTransformer(rare_branch)).fit(ROWS, RISK)
    result = assert_exact(model, model.predict, ROWS[:3].assign(age=120.0))
    assert np.abs(result.values[:, 3]).max() > 0.1


def row_by_row(rows):
    pairs = zip(rows["debt"], rows["income"], strict=True)
    return rows.assign(burden=[debt / income if income else 0 for debt, income in pairs])


def test_code_that_cannot_be_followed_is_sampled_and_says_why(monkeypatch):
    model = over_ratios(lgbm(), FunctionTransformer(row_by_row)).fit(ROWS, RISK)
    said = strategy(monkeypatch, model)
    assert said.startswith(
        "exact: the step FunctionTransformer of its pipeline, which cannot be followed where it looks"
    )


def test_such_code_is_exact_when_it_is_given_only_its_own_columns():
    columns = (FunctionTransformer(row_by_row), ["debt", "income"]), ("passthrough", ["age", "rate"])
    model = make_pipeline(make_column_transformer(*columns), lgbm()).fit(ROWS, RISK)
    assert_exact(model, model.predict)


def test_a_wrong_trace_is_caught_on_mixtures(monkeypatch):
    def forgetting_the_rate(*arguments):
        found, names = traced(*arguments)
        return [each - {5} if len(each) == 3 else each for each in found], names

    monkeypatch.setattr(reads, "traced", forgetting_the_rate)
    assert "reads other columns than it seems to" in strategy(monkeypatch, over_ratios(lgbm()).fit(ROWS, RISK))


@pytest.mark.slow
def test_a_background_past_the_limit_is_sampled(booster, monkeypatch):
    said = strategy(monkeypatch, booster, background=pd.concat([ROWS, ROWS]), method={"samples": 16})
    assert said.startswith("sampled: it mixes columns, which is exact for up to 1,024 background rows")


class Spread(TransformerMixin, BaseEstimator):
    def transform(self, rows):
        self.last_ = rows
        return pd.concat([rows[["a"]], (rows.b - rows.c).abs().rename("spread")], axis=1)


def in_place(x):
    first = x[:, 0]
    first /= x[:, 1]
    return x


def guarded(rows):
    try:
        return rows if rows.a.max() > 0 else rows * 2
    except Exception:
        return rows


def through_a_helper(rows):
    return as_frame(rows.a, rows.c)


def as_frame(first, second):
    return pd.DataFrame({"x": first.fillna(second), "y": pd.cut(second, [0, 1, 2], labels=False)})


@pytest.mark.parametrize(
    ("step", "names", "wanted"),
    [
        (lambda d: d.assign(r=lambda e: e.a / e["b"]).drop(columns=["a"]), "abc", ["b", "c", "ab"]),
        (lambda d: np.log1p(d.clip(lower=0)).fillna(0), "abc", ["a", "b", "c"]),
        (lambda d: d[["a", "b"]].div(d.c, axis=0), "abc", ["ac", "bc"]),
        (lambda d: d[["a", "c"]].max(axis=1).to_frame(), "abc", ["ac"]),
        (lambda d: d.assign(r=d.apply(lambda row: row["b"] * row.c, axis=1)), "abc", ["a", "b", "c", "bc"]),
        (lambda x: np.c_[x, x[:, 0] / x[:, 2]], None, ["a", "b", "c", "ac"]),
        (lambda x: np.column_stack([np.asarray(x)[:, [0]] / x[:, 1:2], x[:, -1]]), None, ["ab", "c"]),
        (in_place, None, ["ab", "b", "c"]),
        (through_a_helper, "abc", ["ac", "c"]),
        (Spread(), "abc", ["a", "bc"]),
        (guarded, "abc", None),
        (lambda d: d[d.a > 0], "abc", None),
        (lambda d: d.eval("r = a / b"), "abc", None),
        (lambda x: x @ np.ones((3, 3)), None, None),
        (lambda x: np.cumsum(x, axis=1), None, None),
        (lambda d: d.apply(lambda row: row.a if row.b else 0, axis=1), "abc", None),
    ],
)
def test_tracing(step, names, wanted):
    step = FunctionTransformer(step) if callable(step) else step
    arguments = step, [frozenset([feature]) for feature in range(3)], names and list(names)
    if wanted is None:
        with pytest.raises(Untraceable):
            traced(*arguments, reads._follow)
    else:
        assert ["".join("abc"[i] for i in sorted(each)) for each in traced(*arguments, reads._follow)[0]] == wanted
    assert not hasattr(step, "last_")
