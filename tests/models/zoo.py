"""An unfitted model of each family, with the output to explain and whether that is affine in its margins."""

import catboost
import lightgbm
import numpy as np
import xgboost
from imblearn import ensemble as balanced
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from sklearn import ensemble, linear_model, naive_bayes, preprocessing, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from tests.examples import mixed_rows

ROWS, AMOUNT = mixed_rows(700)
_NOISY = AMOUNT + np.random.default_rng(1).normal(size=len(AMOUNT))
TARGETS = {
    "amount": AMOUNT,
    "positive": np.exp(_NOISY / 3),
    "pair": np.c_[AMOUNT, np.abs(AMOUNT)],
    "binary": (_NOISY > 1) * 1,
    "named": np.where(_NOISY > 1, "late", "early"),
    "sure": (ROWS["income"] + 0.1 * ROWS["visits"] > 0).to_numpy() * 1,
    "three": np.digitize(_NOISY, [0, 1.5]),
}


def coded(*steps, numbers=None, sparse=False):
    """The steps, after a column-wise encoding that fills the gaps."""
    encoder = make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (
            make_pipeline(SimpleImputer(), numbers or preprocessing.StandardScaler()),
            ["debt", "income", "visits", "noise"],
        ),
        sparse_threshold=float(sparse),
    )
    return make_pipeline(encoder, *steps)


def scorecard():
    bins = preprocessing.KBinsDiscretizer(4, quantile_method="averaged_inverted_cdf")
    return coded(LogisticRegression(), numbers=bins, sparse=True)


def binned(model):
    return coded(model, numbers=preprocessing.KBinsDiscretizer(4, encode="ordinal", strategy="uniform"))


def xgb(kind=xgboost.XGBClassifier, **settings):
    return kind(n_estimators=8, max_depth=4, enable_categorical=True, n_jobs=1, **settings)


def lgbm(kind=lightgbm.LGBMClassifier, **settings):
    return kind(
        n_estimators=8, learning_rate=0.3, num_leaves=12, min_data_per_group=5, verbose=-1, n_jobs=1, **settings
    )


def cat(kind=catboost.CatBoostClassifier, **settings):
    return coded(kind(iterations=8, depth=4, verbose=0, allow_writing_files=False, thread_count=1, **settings))


def forest(kind=ensemble.RandomForestClassifier, **settings):
    return kind(4, random_state=0, **settings)


def ebm(kind, **settings):
    return kind(
        max_rounds=30, outer_bags=1, max_bins=16, max_interaction_bins=6, n_jobs=1, learning_rate=0.2, **settings
    )


def members():
    return [("trees", xgb()), ("card", scorecard()), ("forest", coded(forest(max_depth=5)))]


def regressors():
    return [("trees", lgbm(lightgbm.LGBMRegressor)), ("line", coded(Ridge()))]


def calibrated(model, method="sigmoid", **settings):
    return CalibratedClassifierCV(model, method=method, cv=3, **settings)


STUMP = tree.DecisionTreeClassifier(max_depth=3)
STUMP_REGRESSOR = tree.DecisionTreeRegressor(max_depth=3)
RESAMPLER = RandomUnderSampler(random_state=0)

# name: (model, target, output)
EXACT = {
    "ridge": (coded(Ridge()), "amount", "raw"),
    "ridge of two targets": (coded(Ridge()), "pair", "response"),
    "a ufunc": (coded(Ridge(), numbers=preprocessing.FunctionTransformer(np.arctan)), "amount", "raw"),
    "splines": (coded(Ridge(), numbers=preprocessing.SplineTransformer()), "amount", "raw"),
    "scorecard": (scorecard(), "named", "log_odds"),
    "multinomial": (coded(LogisticRegression()), "three", "raw"),
    "support vectors": (coded(LinearSVC()), "binary", "raw"),
    "discriminant": (coded(LinearDiscriminantAnalysis()), "binary", "log_odds"),
    "gaussian bayes": (coded(naive_bayes.GaussianNB()), "binary", "log_odds"),
    "bernoulli bayes": (coded(naive_bayes.BernoulliNB(binarize=0.3)), "named", "log_odds"),
    "categorical bayes": (binned(naive_bayes.CategoricalNB()), "binary", "log_odds"),
    "multinomial bayes": (binned(naive_bayes.MultinomialNB()), "binary", "log_odds"),
    "gblinear": (coded(xgboost.XGBClassifier(booster="gblinear", n_estimators=9, n_jobs=1)), "three", "raw"),
    "explainable boosting": (ebm(ExplainableBoostingClassifier, interactions=3), "binary", "log_odds"),
    "explainable boosting, no pairs": (ebm(ExplainableBoostingClassifier, interactions=0), "three", "raw"),
    "explainable regression": (ebm(ExplainableBoostingRegressor, interactions=2), "amount", "raw"),
    "xgboost": (xgb(), "binary", "log_odds"),
    "lightgbm with a steep sigmoid": (lgbm(sigmoid=2.5), "binary", "log_odds"),
    "exponential loss": (
        coded(ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=6)),
        "binary",
        "log_odds",
    ),
    "voting regressor": (ensemble.VotingRegressor(regressors(), weights=[2, 1]), "amount", "raw"),
    "voting forests": (
        coded(ensemble.VotingClassifier([("a", forest()), ("b", STUMP)], voting="soft")),
        "three",
        "probability",
    ),
    "bagged trees": (coded(ensemble.BaggingClassifier(max_features=0.7, random_state=0)), "three", "probability"),
    "bagged lines": (
        coded(ensemble.BaggingRegressor(Ridge(), bootstrap_features=True, random_state=0), sparse=True),
        "amount",
        "raw",
    ),
    "bagged margins": (coded(ensemble.BaggingClassifier(LinearSVC(), 3, random_state=0)), "binary", "raw"),
    "adaboost": (coded(ensemble.AdaBoostClassifier(STUMP, n_estimators=9, random_state=0)), "binary", "log_odds"),
    "adaboost of three": (coded(ensemble.AdaBoostClassifier(n_estimators=9, random_state=0)), "three", "raw"),
    "stacked regressors": (ensemble.StackingRegressor(regressors(), cv=2), "amount", "raw"),
    "stacked with its inputs": (
        coded(
            ensemble.StackingRegressor(
                [("a", xgb(xgboost.XGBRegressor))],
                make_pipeline(preprocessing.StandardScaler(), Ridge()),
                cv=2,
                passthrough=True,
            )
        ),
        "amount",
        "raw",
    ),
    "tempered margin": (calibrated(scorecard(), "temperature", ensemble=False), "binary", "log_odds"),
    "calibrated once": (calibrated(lgbm(), ensemble=False), "binary", "log_odds"),
    "scaled target": (
        TransformedTargetRegressor(coded(Ridge()), transformer=preprocessing.StandardScaler()),
        "pair",
        "raw",
    ),
    "search": (GridSearchCV(scorecard(), {"logisticregression__C": [0.1, 1]}, cv=2), "binary", "log_odds"),
    "tuned threshold": (TunedThresholdClassifierCV(scorecard(), cv=2, thresholds=5), "binary", "log_odds"),
    "fixed threshold": (FixedThresholdClassifier(xgb(), threshold=0.2), "binary", "log_odds"),
    "resampled": (make_resampling_pipeline(coded(Ridge())[0], RESAMPLER, xgb()), "binary", "log_odds"),
    "balanced forest": (coded(balanced.BalancedRandomForestClassifier(4, random_state=0)), "binary", "probability"),
    "one for each target": (MultiOutputRegressor(xgb(xgboost.XGBRegressor)), "pair", "raw"),
}
SAMPLED = {
    "scorecard": (scorecard(), "named", "probability"),
    "multinomial": (coded(LogisticRegression()), "three", "response"),
    "gaussian bayes": (coded(naive_bayes.GaussianNB()), "three", "probability"),
    "complement bayes": (binned(naive_bayes.ComplementNB()), "binary", "raw"),
    "poisson": (coded(linear_model.PoissonRegressor(alpha=0.01)), "positive", "raw"),
    "tweedie line": (coded(linear_model.TweedieRegressor(power=1.5, alpha=0.01)), "positive", "response"),
    "stochastic gradient": (
        coded(linear_model.SGDClassifier("log_loss", alpha=0.01, random_state=0)),
        "three",
        "probability",
    ),
    "modified huber": (
        coded(linear_model.SGDClassifier("modified_huber", alpha=0.1, random_state=0)),
        "binary",
        "probability",
    ),
    "explainable boosting": (ebm(ExplainableBoostingClassifier, interactions=3), "binary", "probability"),
    "xgboost": (xgb(), "binary", "probability"),
    "xgboost of three": (xgb(), "three", "probability"),
    "xgboost with vector leaves": (coded(xgb(multi_strategy="multi_output_tree")), "three", "probability"),
    "xgboost tweedie": (xgb(xgboost.XGBRegressor, objective="reg:tweedie"), "positive", "response"),
    "lightgbm": (lgbm(), "binary", "probability"),
    "lightgbm, one against all": (lgbm(objective="multiclassova"), "three", "probability"),
    "lightgbm gamma": (lgbm(lightgbm.LGBMRegressor, objective="gamma"), "positive", "response"),
    "lightgbm of a root": (lgbm(lightgbm.LGBMRegressor, reg_sqrt=True), "amount", "response"),
    "catboost": (cat(), "binary", "probability"),
    "catboost of three": (cat(), "three", "probability"),
    "catboost, one against all": (cat(loss_function="MultiClassOneVsAll"), "three", "probability"),
    "catboost poisson": (
        cat(catboost.CatBoostRegressor, loss_function="Poisson", learning_rate=0.1),
        "positive",
        "response",
    ),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=8, learning_rate=0.3), "three", "probability"),
    "histograms, poisson": (ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=8), "positive", "response"),
    "soft voting": (ensemble.VotingClassifier(members(), voting="soft", weights=[3, 1, 2]), "named", "probability"),
    "soft voting of three": (ensemble.VotingClassifier(members(), voting="soft"), "three", "raw"),
    "soft voting, log-odds": (ensemble.VotingClassifier(members(), voting="soft"), "binary", "log_odds"),
    "bagged boosters": (
        coded(ensemble.BaggingClassifier(xgb(), 3, max_features=0.8, random_state=0)),
        "binary",
        "probability",
    ),
    "bagged votes of two": (coded(ensemble.BaggingClassifier(LinearSVC(), 5, random_state=0)), "binary", "probability"),
    "bagged votes": (coded(ensemble.BaggingClassifier(LinearSVC(), 5, random_state=0)), "three", "probability"),
    "adaboost": (coded(ensemble.AdaBoostClassifier(STUMP, n_estimators=9, random_state=0)), "three", "probability"),
    "stacked": (ensemble.StackingClassifier(members(), cv=2), "binary", "log_odds"),
    "stacked, three": (ensemble.StackingClassifier(members(), cv=2), "three", "probability"),
    "stacked under a network": (
        ensemble.StackingClassifier(members(), MLPClassifier([4], solver="lbfgs", tol=0.01, random_state=0), cv=2),
        "binary",
        "probability",
    ),
    "calibrated xgboost": (calibrated(xgb()), "binary", "probability"),
    "calibrated xgboost, log-odds": (calibrated(xgb()), "binary", "log_odds"),
    "calibrated deep forest": (calibrated(coded(forest())), "binary", "probability"),
    "isotonic": (calibrated(lgbm(), "isotonic"), "named", "probability"),
    "isotonic of three": (calibrated(xgb(), "isotonic"), "three", "probability"),
    "isotonic scorecard": (calibrated(scorecard(), "isotonic"), "binary", "raw"),
    "temperature": (calibrated(scorecard(), "temperature"), "three", "probability"),
    "temperature of a probability": (calibrated(xgb(), "temperature"), "binary", "probability"),
    "temperature of a forest": (calibrated(coded(forest()), "temperature"), "binary", "probability"),
    "calibrated blend": (calibrated(ensemble.VotingClassifier(members(), voting="soft")), "binary", "probability"),
    "isolation": (coded(ensemble.IsolationForest(n_estimators=8, max_features=0.7, random_state=0)), "amount", "raw"),
    "logged target": (
        TransformedTargetRegressor(xgb(xgboost.XGBRegressor), func=np.log1p, inverse_func=np.expm1),
        "positive",
        "raw",
    ),
    "power of a target": (
        TransformedTargetRegressor(coded(Ridge()), transformer=preprocessing.PowerTransformer()),
        "amount",
        "response",
    ),
    "one tree against the rest": (
        coded(OneVsRestClassifier(tree.DecisionTreeClassifier(random_state=0))),
        "three",
        "probability",
    ),
    "isotonic of a sure model": (
        calibrated(cat(learning_rate=1, l2_leaf_reg=0.001), "isotonic"),
        "sure",
        "probability",
    ),
    "temperature of a sure model": (
        calibrated(ensemble.VotingClassifier([("a", coded(LogisticRegression(C=1e4)))], voting="soft"), "temperature"),
        "sure",
        "probability",
    ),
    "forest beside a sure line, log-odds": (
        coded(ensemble.VotingClassifier([("a", forest()), ("b", LogisticRegression(C=3))], voting="soft")),
        "sure",
        "log_odds",
    ),
    "trees beside a large column": (
        ensemble.VotingRegressor(
            [
                ("a", lgbm(lightgbm.LGBMRegressor)),
                (
                    "b",
                    TransformedTargetRegressor(
                        coded(linear_model.LinearRegression(), numbers=preprocessing.MinMaxScaler((1e6, 1e6 + 1))),
                        func=np.log,
                        inverse_func=np.exp,
                    ),
                ),
            ]
        ),
        "positive",
        "raw",
    ),
    "one against the rest": (OneVsRestClassifier(scorecard()), "three", "probability"),
}


def fitted(model, target):
    return clone(model).fit(ROWS, TARGETS[target])


def as_user_calls(model, output):
    """The function of a frame that this output stands for."""

    def probability(rows):
        shares = np.asarray(model.predict_proba(rows), float)
        return shares[:, 1] if shares.shape[1] == 2 else shares

    if output == "log_odds":
        return lambda rows: np.log(probability(rows) / (1 - probability(rows)))
    if output == "raw" and hasattr(model, "decision_function"):
        return model.decision_function
    if output == "raw" and isinstance(model, Pipeline) and isinstance(model[-1], xgboost.XGBModel):
        return lambda rows: model.predict(rows, output_margin=True)
    return probability if hasattr(model, "predict_proba") else model.predict
