"""One row at decision time, on one core: beside the library's own predict of that row, and a prepared shap explainer.

python benchmarks/online.py [latency] [sided] [batches] [unpickling] [settling] [memory]
"""

import pickle
import subprocess
import sys
import warnings
from collections import Counter
from functools import partial

import pandas as pd
import psutil

from common import figure, print_header, print_row, print_setup, timed  # isort: skip

import lightgbm
import numpy as np
import pyarrow as pa
import shap
from cliff_cases import TRAINING_ROWS, coded_loans, fitted, loans, one_hot
from sklearn.linear_model import LogisticRegression

import shapjobs
from shapjobs.common.log import Stopwatch
from shapjobs.output.tables.base import Batch, Provenance
from shapjobs.output.tables.explanations import Explanations

REASONS = {"adverse": "higher", "top": 4}
CALLS = 500
FIRST_ANSWER = """
import pickle, sys, time
given = sys.stdin.buffer.read()
start = time.perf_counter()
answer, row = pickle.loads(given)
answer(row)
print(time.perf_counter() - start)
"""


def explainer_of(model, rows, **keys):
    return shapjobs.Explainer(model, "interventional", background=rows[:100], **{"reasons": REASONS} | keys)


def percentiles(actions, rows):
    """The median and the 99th of each, in ms. They take turns of 50 calls, since a shared machine's speed drifts."""
    times = [[] for _ in actions]
    for first in range(TRAINING_ROWS, TRAINING_ROWS + CALLS, 50):
        for action, own in zip(actions, times, strict=True):
            action(rows[:1])
            own += [timed(partial(action, rows[i : i + 1]))[0] * 1e3 for i in range(first, first + 50)]
    return np.percentile(times, [50, 99], axis=1).T


def latency():
    booster, coded = fitted("XGBoost")
    light = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(coded[:TRAINING_ROWS], coded_loans()[1][:TRAINING_ROWS])
    rows, bad = loans()
    card = one_hot(LogisticRegression()).fit(rows[:TRAINING_ROWS], bad[:TRAINING_ROWS])
    linear = shap.LinearExplainer(card[-1], card[0].transform(rows[:100]))
    peers = {
        "XGBoost": (booster, coded, "raw", shap.TreeExplainer(booster, coded[:100]).shap_values),
        "LightGBM": (light, coded, "raw", shap.TreeExplainer(light, coded[:100]).shap_values),
        "a scorecard": (card, rows, "raw", lambda row: linear.shap_values(card[0].transform(row))),
        "XGBoost's probability": (
            *(booster, coded, "probability"),
            shap.TreeExplainer(booster, coded[:100], model_output="probability").shap_values,
        ),
    }
    for name in ("CatBoost without statistics", "CatBoost"):
        model, own = fitted(name)
        peers[name] = (model, own, "raw", shap.TreeExplainer(model).shap_values)  # by cover: it has no other way
    print_header("one row as a frame, ms", "shapjobs", "99th", "predict", "99th", "× predict", "shap", "99th")
    for name, (model, own, output, peer) in peers.items():
        explainer = explainer_of(model, own, output=output)
        ours, predict, theirs = percentiles([explainer.explain, model.predict_proba, peer], own)
        print_row(name, *map(figure, (*ours, *predict, ours[0] / predict[0], *theirs)))


def sided():
    """With a sided text for the feature that is most often a reason, and then for every feature."""
    booster, coded = fitted("XGBoost")
    light = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(coded[:TRAINING_ROWS], coded_loans()[1][:TRAINING_ROWS])
    rows, bad = loans()
    card = one_hot(LogisticRegression()).fit(rows[:TRAINING_ROWS], bad[:TRAINING_ROWS])
    print_header("one row with sided texts, ms", "one code", "all codes", "predict", "one × predict", "all × predict")
    for name, model, own in (("XGBoost", booster, coded), ("LightGBM", light, coded), ("a scorecard", card, rows)):
        codes = {each: {"features": [each], "text": {"low": "L", "high": "H", "otherwise": "O"}} for each in own}
        given = Counter(each.code for row in explainer_of(model, own).explain(own[-500:]).reasons for each in row)
        usual = next(code for code, _ in given.most_common() if own[code].dtype.kind in "if")
        explainers = [
            explainer_of(model, own, reasons=REASONS | {"codes": each}) for each in ({usual: codes[usual]}, codes)
        ]
        one, every, predict = percentiles([*(each.explain for each in explainers), model.predict_proba], own)[:, 0]
        print_row(name, *map(figure, (one, every, predict, one / predict, every / predict)))


def batches():
    model, rows = fitted("XGBoost")
    explainer, table = (
        explainer_of(model, rows, reasons=None),
        pa.Table.from_pandas(rows).take(np.arange(10_000) % 9000),
    )
    inner = explainer._loaded.explainer

    def as_a_worker():
        """Without reading, summarising or writing a file."""
        found = inner.explain(table, watch=Stopwatch())
        keys = table.select([0])
        Explanations("nested").rows(Batch.of(found, Provenance.of(inner, "", ""), keys, keys))

    ours = timed(lambda: list(explainer.map_batches(table.to_batches())), 20)[0]
    worker = timed(as_a_worker, 20)[0]
    print(f"\n10,000 rows: {ours * 100:.2f} µs a row through map_batches, and {worker * 100:.2f} in a worker")


def unpickling():
    model, rows = fitted("XGBoost")
    answers = {"the model's own predict": model.predict_proba}
    answers |= {output: explainer_of(model, rows, output=output).explain for output in ("raw", "probability")}

    def first(answer):
        line, given = [sys.executable, "-c", FIRST_ANSWER], pickle.dumps((answer, rows[-1:]))
        return float(subprocess.run(line, input=given, capture_output=True, check=True).stdout)

    seconds = np.min([list(map(first, answers.values())) for _ in range(5)], axis=0)
    print_header("from unpickling to the first answer, with imports", "s")
    for name, least in zip(answers, seconds, strict=True):
        print_row(name, figure(least))


def settling():
    print_header("probability", "settle_reasons", "same reasons under two seeds", "mean samples", "ms a selected row")
    for name in ("XGBoost", "CatBoost"):
        model, rows = fitted(name)
        new = rows[TRAINING_ROWS:]
        declined = new.iloc[np.argsort(-model.predict_proba(new)[:, 1])[:200]]
        for settle in (False, True):
            lists = []
            for seed in range(2):
                explainer = explainer_of(
                    model, rows, output="probability", method={"seed": seed, "settle_reasons": settle}
                )
                seconds, result = timed(partial(explainer.explain, declined))
                lists.append([[reason.code for reason in reasons] for reasons in result.reasons])
            same = np.mean([first == second for first, second in zip(*lists, strict=True)])
            print_row(
                name, settle, f"{same:.1%}", figure(result.sample_counts.mean()), figure(seconds / len(declined) * 1e3)
            )


def memory(calls=1_000_000):
    """Each request is new, as in a service: nine in ten as a dict, and one as a frame. It takes about 45 minutes."""
    model, rows = fitted("XGBoost")
    explainer, records = explainer_of(model, rows), rows.to_dict("records")
    for call in range(1, calls + 1):
        row = records[call % len(records)] | {"annual_inc": 20_000 + call / 10}
        explainer.explain(row if call % 10 else pd.DataFrame([row]))
        if call in (calls // 100, calls // 10, calls // 2, calls):
            print(f"{call:,} calls: {psutil.Process().memory_info().rss / 2**20:.1f} MB resident", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_setup("xgboost", "lightgbm", "sklearn", "shap")
    for table in (latency, sided, batches, unpickling, settling, memory):
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table()
