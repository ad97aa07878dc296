"""Every objective that a boosting library lists, for every `output`: the library's own number, or a refusal.

The names come from the installed libraries, so that a new one is tried without anybody adding it here.
"""

import re
from contextlib import suppress
from itertools import combinations

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax

import shapjobs
from shapjobs import JobRefused
from tests import oracle

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(240, 3)), columns=list("abc"))
SCORE = (ROWS["a"] + ROWS["a"] * ROWS["b"] / 2 + RANDOM.normal(size=240) / 2).to_numpy()
AMOUNT, BINARY, CLASSES = np.exp(SCORE / 2), 1 * (SCORE > 0), np.digitize(SCORE, [-0.5, 0.5])
TWO = np.c_[AMOUNT, AMOUNT + 1 + ROWS["c"] ** 2]
GROUPS = np.repeat(np.arange(24), 10)
TWO_BINARY = np.c_[BINARY, CLASSES > 1]


def xgboost_objectives():
    with pytest.raises(xgboost.core.XGBoostError) as error:
        xgboost.train({"objective": "?"}, xgboost.DMatrix(ROWS, AMOUNT), 1)
    return sorted(re.findall(r"Objective candidate: (\S+)", str(error.value)))


def catboost_losses():
    with pytest.raises(catboost.CatBoostError) as error:
        catboost.CatBoost({"loss_function": "?"}).fit(ROWS, AMOUNT)
    return sorted(re.findall(r"'(\w+)'", str(error.value).partition("Valid options are")[2]))


# LightGBM lists its objectives only in its manual.
LIGHTGBM = ["regression", "regression_l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie", "binary"]
LIGHTGBM += ["multiclass", "multiclassova", "cross_entropy", "cross_entropy_lambda", "lambdarank", "rank_xendcg"]


def xgboost_models(objective):
    """Yield each booster that can be trained, with the library's answer for each output."""
    options = [{}, {"num_class": 2}, {"num_class": 3}]
    for kind in ("quantile", "expectile"):
        options += [{f"{kind}_alpha": alpha} for alpha in (0.4, [0.45, 0.5, 0.55])] if kind in objective else []
    for option in options:
        if ("num_class" in option) != objective.startswith("multi:"):
            continue
        labels = [CLASSES % option["num_class"]] if "num_class" in option else [AMOUNT, BINARY, TWO]
        for label in labels:
            with suppress(xgboost.core.XGBoostError):
                matrix = xgboost.DMatrix(ROWS, label, label_lower_bound=AMOUNT, label_upper_bound=AMOUNT + 1)
                model = xgboost.train({"objective": objective, "max_depth": 2, "nthread": 1} | option, matrix, 6)
                yield model, xgboost_answers(model, objective)


def xgboost_answers(model, objective):
    def raw(rows):
        return model.predict(xgboost.DMatrix(rows), output_margin=True)

    def response(rows):
        return model.predict(xgboost.DMatrix(rows))

    # These two answer with a label and with the margin, so their probabilities follow from the manual.
    own = {"multi:softmax": lambda rows: softmax(raw(rows), axis=1), "binary:logitraw": lambda rows: expit(raw(rows))}
    probability = own.get(objective, response)
    return {"raw": raw, "response": probability if "softmax" in objective else response, "probability": probability}


def lightgbm_models(objective):
    options = [{"num_class": 2}, {"num_class": 3}] if "multi" in objective else [{}, {"reg_sqrt": True, "sigmoid": 2}]
    for option in options:
        label = BINARY if re.search("binary|entropy|rank", objective) else AMOUNT
        label = CLASSES % option["num_class"] if "multi" in objective else label
        data = lightgbm.Dataset(ROWS, label, group=[10] * 24 if "rank" in objective else None)
        model = lightgbm.train({"objective": objective, "num_leaves": 4, "verbose": -1} | option, data, 6)
        raw = lambda rows, model=model: model.predict(rows, raw_score=True)  # noqa: E731
        yield model, {"raw": raw, "response": model.predict, "probability": model.predict}


CATBOOST_NEEDS = {
    "Lq": "q=3",
    "Huber": "delta=1",
    "Expectile": "alpha=0.3",
    "Tweedie": "variance_power=1.5",
    "MultiQuantile": "alpha=0.45,0.5,0.55",
    "Focal": "focal_alpha=0.5;focal_gamma=2",
    "StochasticRank": "metric=NDCG",
}


def catboost_models(loss):
    named = f"{loss}:{CATBOOST_NEEDS[loss]}" if loss in CATBOOST_NEEDS else loss
    options = {"iterations": 6, "depth": 2, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    attempts = [(catboost.CatBoostClassifier, label) for label in (BINARY, CLASSES, TWO_BINARY)]
    attempts += [(catboost.CatBoostRegressor, label) for label in (AMOUNT, TWO)] + [(catboost.CatBoostRanker, BINARY)]
    for kind, label in attempts:
        groups = {"group_id": GROUPS} if kind is catboost.CatBoostRanker else {}
        with suppress(catboost.CatBoostError):
            model = kind(loss_function=named, **options).fit(ROWS, label, **groups)
            yield model, catboost_answers(model)


def catboost_answers(model):
    def raw(rows):
        return catboost.CatBoost.predict(model, rows, "RawFormulaVal")

    def probability(rows):
        found = catboost.CatBoost.predict(model, rows, "Probability")
        return found[:, 1] if raw(rows).ndim == 1 else found

    if isinstance(model, catboost.CatBoostRegressor | catboost.CatBoostRanker):
        return {"raw": raw, "response": model.predict}
    return {"raw": raw, "response": probability, "probability": probability}


def served_outputs(model, answers):
    """Return the outputs that are not refused, having held each against the library."""

    def log_odds(rows):
        found = answers["probability"](rows).astype(float)
        return logit(found[:, 1] if found.ndim == 2 else found)

    served, rows, background = set(), ROWS[:40], ROWS[-3:]
    for output in ("raw", "response", "probability", "log_odds"):
        try:
            result = shapjobs.explain(model, rows, "interventional", background=background, output=output)
        except JobRefused:
            continue
        predict = log_odds if output == "log_odds" else answers[output]
        tolerance = 2e-5 * max(np.abs(predict(rows)).max(), 1)
        assert_allclose(result.predictions, predict(rows), atol=tolerance, err_msg=output)
        expected = oracle.against_background(predict, rows[:4], background)
        assert_allclose(result.values[:4], expected, atol=tolerance, err_msg=output)
        served.add(output)
    return served


LIBRARIES = {
    "xgboost": (xgboost_objectives, xgboost_models, 18),
    "lightgbm": (LIGHTGBM.copy, lightgbm_models, 16),
    "catboost": (catboost_losses, catboost_models, 30),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_output_is_right_or_refused(library):
    names, models, fewest = LIBRARIES[library]
    trained = set()
    for name in names():
        for model, answers in models(name):
            print(name)  # so that a failure says which
            assert "raw" in served_outputs(model, answers)
            trained.add(name)
    assert len(trained) >= fewest
    assert library == "catboost" or trained == set(names())  # CatBoost lists its metrics among its losses


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("models", "name"),
    [(xgboost_models, "multi:softprob"), (lightgbm_models, "multiclass"), (catboost_models, "MultiClass")],
)
def test_two_margins_for_two_classes_have_log_odds(models, name):
    model, answers = next(models(name))
    assert "log_odds" in served_outputs(model, answers)
    assert shapjobs.explain(model, ROWS[:1], "path_dependent", output="log_odds").method == "tree"


def test_a_sum_of_catboost_models_has_its_members_loss():
    options = {"iterations": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    for kind, loss, label, response in (
        (catboost.CatBoostClassifier, "Logloss", BINARY, None),
        (catboost.CatBoostRegressor, "Poisson", AMOUNT, "Exponent"),
    ):
        members = [kind(loss_function=loss, random_seed=seed, **options).fit(ROWS, label) for seed in range(3)]
        for pair in combinations(members, 2):
            model = catboost.sum_models(pair, [0.5, 0.5])
            answers = catboost_answers(model)
            answers |= (
                {"response": lambda rows, model=model, kind=response: model.predict(rows, kind)} if response else {}
            )
            assert served_outputs(model, answers) >= ({"response"} if response else {"log_odds", "probability"})
