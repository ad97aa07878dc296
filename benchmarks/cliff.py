"""Probabilities, scorecards, derived columns and nets, on one core: time, error, coverage and peers.

python benchmarks/cliff.py [part of a case's name, or "coverage", "memory" or "peers"] ...
"""

import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

from common import WORK, figure, print_header, print_row, print_setup, timed  # isort: skip

import joblib
import numpy as np
import yaml
from cliff_cases import TEXT, fitted, loans
from heads import error, measure, time_for

import shapjobs

JUDGED = 100  # rows, which give the error
BUDGETS = (16, 64, 128, 192, 256, 384, 512, 768, 1536)


class Case(NamedTuple):
    model: str
    output: str
    target: int | None  # × predict, for 100 background rows
    rows: int  # that are timed
    sampled: bool = False
    after_step: str | None = None

    @property
    def keys(self):
        names = {"features": list(fitted(self.model)[1])} if self.model.startswith("embeddings") else {}
        return {"output": self.output, "players": {"after_step": self.after_step}, **names}


def on(suffix):
    """The cases that are measured on both the loans and the bookings."""
    sampled = {"XGBoost": 100, "LightGBM": 60, "CatBoost without statistics": 700, "CatBoost": 300, "embeddings": 350}
    exact = {f"{name}{suffix}, margin": Case(name + suffix, "raw", 3, 9000) for name in ("WOE", "binning", "CatBoost")}
    return exact | {
        f"{name}{suffix}, probability": Case(name + suffix, "probability", target, 1000, True)
        for name, target in sampled.items()
    }


CASES = {
    **on(""),
    **on(" on bookings"),
    "XGBoost on flights, probability": Case("XGBoost on flights", "probability", 30, 1000, True),
    "CatBoost on tail numbers, margin": Case("CatBoost on tail numbers", "raw", None, 1000),
    "PCA, margin": Case("PCA", "raw", 2, 9000),
    "PCA, probability": Case("PCA", "probability", None, 2000, True),
    "quadratic, margin": Case("quadratic", "raw", 2, 9000),
    "quadratic, probability": Case("quadratic", "probability", None, 1000, True),
    "ratios, margin": Case("ratios", "raw", 250, 600),
    "ratios, probability": Case("ratios", "probability", None, JUDGED, True),
    "ratios, after_step": Case("ratios", "raw", 3, 9000, after_step="ratios"),
    "net, margin": Case("net", "log_odds", 200, 1000, True),
    "net, probability": Case("net", "probability", 350, 1000, True),
}


def explained(case, size, count, **method):
    """The last rows, of which the last 2,857 are new to the model."""
    model, rows = fitted(case.model)
    return shapjobs.explain(
        model, rows[::-1][:count], "interventional", background=rows[:size], method=method, **case.keys
    )


@cache
def truth(case, size):
    """Values, and their own errors."""
    path = WORK / f"cliff-truth-{case.model}-{case.output}-{size}.npy"
    if not path.exists():
        method = {"samples": 8000 if case.model == "ratios" else 16_000, "seed": 10**6}
        found = explained(case, size, JUDGED, **method)
        np.save(path, [found.values, found.std_errors])
    return np.load(path)


def predict_time(case):
    model, rows = fitted(case.model)
    options = {"thread_count": 1} if case.model.startswith("CatBoost") else {}
    return timed(lambda: model.predict_proba(rows[:9000], **options), 15)[0] / 9000 * 1e6


def speed(name, case, size):
    model, rows = fitted(case.model)
    runs = [case.keys, *(case.keys | {"method": {"samples": samples}} for samples in BUDGETS if case.sampled)]
    count = case.rows if size == 100 or case.rows > 2000 else max(case.rows // 4, JUDGED)
    default, *others = measure(model, rows[::-1][:count], rows[:size], runs)
    predict, seconds, own_error = predict_time(case), default["solve"], "exact"
    if case.sampled:
        values = truth(case, size)[0]
        seconds = time_for(0.05, [(run["solve"], error(run["values"], values)) for run in others])
        own_error = f"{error(default['values'], values):.1%}"
    cells = figure(predict), figure(default["prepare"]), figure(default["solve"]), own_error, figure(seconds / predict)
    print_row(name, size, *cells, case.target if size == 100 and case.target else "")


def coverage(name, case):
    cells = []
    for size, method in ((100, {"samples": 64}), (100, {}), (1000, {})):
        values, own_errors = (array[:40] for array in truth(case, size))
        runs = (explained(case, size, 40, seed=seed, **method) for seed in range(4))
        held = [
            (np.abs(run.values - values) <= 1.96 * np.hypot(run.std_errors, own_errors))[run.std_errors > 0]
            for run in runs
        ]
        cells.append(f"{100 * np.concatenate(held).mean():.1f}")
    print_row(name, *cells)


def worker_memory(case, size):
    """The peak of a job's one worker process in MB, over several batches."""
    model, rows = fitted(case.model)
    shutil.rmtree(folder := WORK / "cliff-job", ignore_errors=True)
    folder.mkdir()
    is_catboost = case.model.startswith("CatBoost")
    model.save_model(folder / "model") if is_catboost else joblib.dump(model, folder / "model")
    shutil.copy(Path(__file__).with_name("loan_ratios.py"), folder)
    count = 200_000 if case.rows >= 9000 else 4 * case.rows if size == 100 else case.rows
    rows.sample(count, replace=True, random_state=0).to_parquet(folder / "rows.parquet", index=False)
    rows[:size].to_parquet(folder / "background.parquet")
    job = {
        "input": {"path": "rows.parquet"},
        "model": {"path": "model", "format": "catboost" if is_catboost else "sklearn", "output": case.output},
        "fill": {"kind": "interventional", "background": "background.parquet"},
        "players": case.keys["players"],
        "output": {"path": "out"},
        "cluster": {"workers": 1, "shard_rows": count},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    subprocess.run([sys.executable, "-m", "shapjobs", "run", folder / "job.yaml"], check=True, stdout=subprocess.PIPE)
    return shapjobs.read(folder / "out", table="runs")["peak_worker_bytes"][0].as_py() >> 20


def peers():
    """The truth is ours, which the tests hold against brute force. A peer that cannot run says why."""
    import catboost
    import shap
    from woodelf import WoodelfExplainer

    print_header("case", "peer", "µs a row", "distance from the truth")

    def report(name, peer, action, count):
        try:
            action(1)
            seconds, values = timed(lambda: np.asarray(action(count), float))
        except Exception as fault:
            return print_row(name, peer, "cannot run", f"{type(fault).__name__}: {str(fault)[:70]}")
        return print_row(
            name, peer, figure(seconds / count * 1e6), f"{error(values, truth(CASES[name], 100)[0][:count]):.1%}"
        )

    model, rows = fitted("CatBoost")
    name, new = "CatBoost, margin", rows[::-1]

    def own(count, **options):
        pool = catboost.Pool(new[:count], loans()[1][::-1][:count], cat_features=TEXT)
        return model.get_feature_importance(pool, "ShapValues", thread_count=1, **options)[:, :-1]

    report(name, "its own", own, JUDGED)
    report(
        name,
        "its own, with the background",
        lambda n: own(n, reference_data=catboost.Pool(rows[:100], loans()[1][:100], cat_features=TEXT)),
        5,
    )
    report(name, "shap's TreeExplainer", lambda n: shap.TreeExplainer(model, rows[:100]).shap_values(new[:n]), 20)
    report(name, "Woodelf", lambda n: WoodelfExplainer(model, rows[:100]).shap_values(new[:n], verbose=False), 20)
    for name in ("CatBoost, margin", "PCA, margin", "quadratic, margin", "ratios, margin", "net, probability"):
        report(name, "shap's permutations", lambda count, name=name: permuted(CASES[name], count), 10)


def permuted(case, count):
    """At shap's default budget. It takes only numbers, so text goes as codes."""
    import pandas as pd
    import shap

    model, rows = fitted(case.model)
    levels = {name: pd.factorize(rows[name]) for name in TEXT}
    coded = rows.assign(**{name: codes for name, (codes, _) in levels.items()})

    def predict(some):
        some = some.assign(**{name: own[some[name].to_numpy(int)] for name, (_, own) in levels.items()})
        chance = model.predict_proba(some)[:, 1]
        return chance if case.output == "probability" else np.log(chance / (1 - chance))

    return shap.PermutationExplainer(predict, coded[:100], seed=0)(coded[::-1][:count], silent=True).values


def wanted(name):
    return len(sys.argv) == 1 or any(part in name for part in sys.argv[1:])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_setup("catboost", "lightgbm", "xgboost", "sklearn", "shap")
    print_header("case", "background", "predict", "preparing, s", "default", "its error", "× predict", "target")
    for name in filter(wanted, CASES):
        for size in (100,) if "bookings" in name else (100, 1000):
            speed(name, CASES[name], size)
    if wanted("coverage"):
        print_header("coverage", "100 rows, 64 samples", "100, default", "1,000, default")
        for name in (name for name in CASES if CASES[name].sampled):
            coverage(name, CASES[name])
    if wanted("memory"):
        print_header("a worker's peak MB", "100 background rows", "1,000")
        for name, case in CASES.items():
            if "bookings" not in name and "embeddings" not in name:
                print_row(name, worker_memory(case, 100), worker_memory(case, 1000))
    if wanted("peers"):
        peers()
