"""Steps that work column by column are exact, whoever wrote them."""

import category_encoders as encoders
import joblib
import numpy as np
import optbinning
import pandas as pd
import pytest
import skrub
from feature_engine import creation, discretisation, encoding, imputation, outliers, selection, transformation
from feature_engine.pipeline import make_pipeline as make_engine_pipeline
from feature_engine.wrappers import SklearnTransformerWrapper
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

import shapjobs
from shapjobs.models.formats.sklearn.steps import reads
from tests.solvers.joint.cases import BAD, NUMBERS, ROWS, assert_exact, assert_sampled, strategy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TEXT = ["town", "trade"]
BY_COLUMN = "a sum of terms in one column each"


def logistic(*steps):
    return make_pipeline(*steps, LogisticRegression(max_iter=30))


def binning(**settings):
    return optbinning.BinningProcess(list(ROWS), categorical_variables=TEXT, **settings)


def woe():
    return encoding.WoEEncoder(variables=TEXT)


LIBRARIES = {
    "category_encoders, weight of evidence": lambda: logistic(encoders.WOEEncoder(cols=TEXT)),
    "category_encoders, one hot": lambda: logistic(encoders.OneHotEncoder(cols=TEXT, use_cat_names=True)),
    "category_encoders, binary, as a matrix": lambda: logistic(encoders.BinaryEncoder(cols=TEXT, return_df=False)),
    "category_encoders, contrasts": lambda: logistic(encoders.HelmertEncoder(cols=TEXT), StandardScaler()),
    "category_encoders, in a branch": lambda: logistic(
        make_column_transformer((encoders.CatBoostEncoder(cols=TEXT), TEXT), remainder=StandardScaler())
    ),
    "feature-engine, bins and weight of evidence": lambda: logistic(
        imputation.MeanMedianImputer(),
        discretisation.EqualFrequencyDiscretiser(q=4, return_object=True),
        encoding.RareLabelEncoder(n_categories=2, tol=0.01),
        encoding.WoEEncoder(),
    ),
    "feature-engine, new columns": lambda: make_engine_pipeline(
        outliers.Winsorizer(add_indicators=True, fold=1),
        imputation.AddMissingIndicator(missing_only=False, variables=["age"]),
        creation.CyclicalFeatures(["age"]),
        transformation.LogTransformer(["debt"]),
        encoding.OneHotEncoder(top_categories=3),
        selection.DropFeatures(["rate"]),
        LogisticRegression(max_iter=30),
    ),
    "feature-engine, around scikit-learn": lambda: logistic(
        SklearnTransformerWrapper(OneHotEncoder(sparse_output=False), TEXT),
        SklearnTransformerWrapper(StandardScaler(), ["age", "debt"]),
    ),
    "optbinning": lambda: logistic(binning()),
    "optbinning, with a selection": lambda: logistic(
        binning(selection_criteria={"iv": {"strategy": "highest", "top": 3}})
    ),
    "optbinning's scorecard": lambda: optbinning.Scorecard(binning(), LogisticRegression()),
    "skrub": lambda: logistic(skrub.TableVectorizer(), skrub.SquashingScaler()),
    "skrub, column by column": lambda: logistic(
        skrub.ApplyToCols(skrub.MinHashEncoder(n_components=3), cols=["town"]),
        skrub.Cleaner(),
        skrub.DropCols(["trade"]),
    ),
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_librarys_step(name, monkeypatch):
    model = LIBRARIES[name]()
    model.fit(ROWS, pd.Series(BAD))
    assert BY_COLUMN in strategy(monkeypatch, model, output="log_odds")
    assert_exact(model, model.decision_function, output="log_odds")


def test_trees_after_skrubs_categories():
    model = skrub.tabular_pipeline(HistGradientBoostingClassifier(max_iter=5)).fit(ROWS, BAD)
    assert assert_exact(model, model.decision_function).method == "tree"


def test_a_scorecard_with_special_codes_and_gaps_in_a_job(tmp_path):
    rows = ROWS.assign(age=ROWS["age"].mask(ROWS.index % 7 == 0).mask(ROWS.index % 7 == 1, -9))
    card = optbinning.Scorecard(binning(special_codes=[-9]), LogisticRegression())
    card.fit(rows, BAD | rows["age"].isna().to_numpy() & (ROWS.index % 2 == 0), metric_missing="empirical")
    some = {"rows": rows[:4], "background": rows[-9:]}
    wanted = assert_exact(card, card.decision_function, output="log_odds", **some).values
    assert_sampled(card, lambda some: card.predict_proba(some)[:, 1], output="probability", **some)
    backwards = assert_exact(card, card.decision_function, output="log_odds", features=list(ROWS)[::-1], **some)
    np.testing.assert_allclose(backwards.values[:, ::-1], wanted, atol=1e-6)
    joblib.dump(card, tmp_path / "card.joblib")
    rows[:4].assign(id=range(4)).to_parquet(tmp_path / "rows.parquet")
    rows[-9:].to_parquet(tmp_path / "background.parquet")
    job = {
        "name": "card",
        "input": {"path": str(tmp_path / "rows.parquet"), "keep": ["id"]},
        "model": {"path": str(tmp_path / "card.joblib"), "format": "sklearn", "output": "log_odds"},
        "fill": {"kind": "interventional", "background": str(tmp_path / "background.parquet")},
        "output": {"path": str(tmp_path / "out"), "layout": "wide"},
        "cluster": {"executor": "serial"},
    }
    shapjobs.run(job, prefect=False)
    found = shapjobs.read(tmp_path / "out").to_pandas().sort_values("id")
    np.testing.assert_allclose(found[[f"shap_{name}" for name in ROWS]], wanted, atol=1e-6)


def test_a_name_that_could_come_from_two_columns_reads_both():
    rows = ROWS.rename(columns={"town": "trade_a"}).assign(trade=ROWS["trade"].replace("b", "a_town"))
    model = logistic(encoders.OneHotEncoder(cols=["trade", "trade_a"], use_cat_names=True)).fit(rows, BAD)
    assert_exact(model, model.decision_function, rows[:4], rows[-9:])


@pytest.mark.parametrize(
    "step",
    [
        encoders.HashingEncoder(cols=TEXT, n_components=4, max_process=1),
        make_pipeline(woe(), creation.MathFeatures(NUMBERS, "prod")),
        make_pipeline(woe(), SklearnTransformerWrapper(PolynomialFeatures(2), ["age", "debt", "rate"])),
    ],
    ids=["hashing", "a product", "wrapped products"],
)
def test_a_librarys_step_that_mixes_columns_is_not_taken_for_one_that_does_not(step, monkeypatch):
    model = logistic(step, StandardScaler()).fit(ROWS, BAD)
    assert BY_COLUMN not in strategy(monkeypatch, model)


def test_a_library_that_reads_other_columns_than_it_says_is_found_out(monkeypatch):
    model = logistic(encoders.WOEEncoder(cols=TEXT)).fit(ROWS, BAD)
    monkeypatch.setattr(reads, "sources_of", lambda _, names: (names, [[name] for name in reversed(names)]))
    assert "reads other columns than it seems to" in strategy(monkeypatch, model)


class Evidence(TransformerMixin, BaseEstimator):
    """Weights of evidence, applied in one of the ways in which people write that."""

    def __init__(self, way):
        self.way = way

    def fit(self, rows, bad):
        self.n_features_in_, self.feature_names_in_ = rows.shape[1], np.array(rows.columns, object)
        self.edges_ = {name: np.quantile(rows[name], [0.3, 0.6]) for name in rows}
        bins = {name: np.digitize(rows[name], self.edges_[name]) for name in rows}
        self.weights_ = {name: np.log(np.bincount(bins[name], bad) / np.bincount(bins[name], 1 - bad)) for name in rows}
        self.by_bin_ = {name: dict(enumerate(weights)) for name, weights in self.weights_.items()}
        self.binners_ = {name: KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform") for name in rows}
        for name, binner in self.binners_.items():
            binner.fit(rows[[name]])
        return self

    def transform(self, rows):
        check_is_fitted(self)
        return getattr(self, self.way)(rows)

    def by_cut(self, rows):
        rows = rows.copy()
        for name, edges in self.edges_.items():
            rows[name] = self._bins(rows[name], edges).map(self.by_bin_[name]).astype(float).fillna(0)
        return rows

    @staticmethod
    def _bins(column, edges):
        return pd.cut(column, [-np.inf, *edges, np.inf], labels=False)

    def by_index(self, rows):
        return np.column_stack([self.weights_[name][np.searchsorted(self.edges_[name], rows[name])] for name in rows])

    def into_an_array(self, rows):
        matrix = validate_data(self, rows, reset=False)
        found = np.zeros(matrix.shape)
        for place, name in enumerate(self.feature_names_in_):
            found[:, place] = self.weights_[name][np.digitize(matrix[:, place], self.edges_[name])]
        return found

    def value_by_value(self, rows):
        found = pd.DataFrame(index=rows.index)
        for name in rows.columns:
            found[name] = [self.by_bin_[name].get(value, 0) for value in np.digitize(rows[name], self.edges_[name])]
        return found

    def vectorized(self, rows):
        weigh = {name: np.vectorize(weights.get) for name, weights in self.by_bin_.items()}
        return pd.DataFrame({name: weigh[name](np.digitize(rows[name], self.edges_[name])) for name in rows})

    def by_other_steps(self, rows):
        return np.hstack([binner.transform(rows[[name]]) for name, binner in self.binners_.items()])

    def with_a_rare_exception(self, rows):
        found = self.by_index(rows)
        found[:, 0] = np.where(rows["age"] > 200, 9, found[:, 0])
        return found

    def with_an_unseen_choice(self, rows):
        ages = rows["age"].astype(object).where(rows["age"] < 200, None)
        return rows.assign(age=[debt if age is None else age for age, debt in zip(ages, rows["debt"], strict=True)])


@pytest.mark.parametrize(
    "way", ["by_cut", "by_index", "into_an_array", "value_by_value", "vectorized", "by_other_steps"]
)
def test_a_users_own_class(way, monkeypatch):
    rows = ROWS[NUMBERS]
    model, some = logistic(Evidence(way)).fit(rows, BAD), {"rows": rows[:4], "background": rows[-9:]}
    assert BY_COLUMN in strategy(monkeypatch, model, **some)
    assert_exact(model, model.decision_function, **some)


@pytest.mark.parametrize("way", ["with_a_rare_exception", "with_an_unseen_choice"])
def test_a_users_class_that_mixes_columns_for_rows_unlike_any_in_the_background(way):
    rows = ROWS[NUMBERS]
    model = logistic(Evidence(way)).fit(rows, BAD)
    assert_exact(model, model.decision_function, rows[:4].assign(age=300.0), rows[-9:])
