"""The score that users ship, beside the general sampler and shap: time and error on one core.

python benchmarks/heads.py [part of a case's name, or of a table's] ...

Each timing is a process of its own, which runs `one_timing.py`.
"""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

from common import WORK, figure, print_header, print_row, print_setup, timed  # isort: skip

import numpy as np
import shap
import yaml
from head_cases import on_flights, scorecard
from sampling_cases import estimator_case

import shapjobs
from shapjobs.demo.build import build_demo

FIRST, JUDGED, TIMED = 100_000, 100, 1500  # where the explained rows begin; how many give the error, and the time
TRUE_SAMPLES = 20_000
BUDGETS = (64, 128, 192, 256, 384, 768)
TARGETS = {"XGBoost, probability": 50, "scorecard, probability": 50}


def measure(model, rows, background, runs):
    """For each of `runs`, the keys of `shapjobs.explain`: µs a row, the values and the samples."""
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("one_timing.py")],
        input=pickle.dumps((model, rows, background, runs)),
        stdout=subprocess.PIPE,
        check=True,
    )
    return pickle.loads(done.stdout)


def true_values(case, size):
    path = WORK / f"truth-{case.title}-{size}.npy"
    if not path.exists():
        rows, method = case.data[FIRST : FIRST + JUDGED], {"kind": "sampled", "samples": TRUE_SAMPLES, "seed": 10**6}
        keys = {"background": case.data.tail(size), "method": method, "output": case.output}
        np.save(path, shapjobs.explain(case.model, rows, "interventional", **keys).values)
    return np.load(path)


def error(values, truth):
    """The root mean square error, as a share of the root mean square value."""
    return np.sqrt(np.mean((values[: len(truth)] - truth) ** 2) / np.mean(truth**2))


def time_for(error, curve):
    """The µs at which this error is reached, between the measured budgets. The smallest stands for any below it."""
    times, errors = np.log(curve).T
    return float(np.exp(np.interp(-np.log(error), -np.minimum.accumulate(errors), times, right=np.nan)))


def wanted(name):
    return len(sys.argv) == 1 or any(part in name for part in sys.argv[1:])


def predict_time(case):
    """µs a row, on enough rows to drown the cost of a call."""
    rows = case.data[FIRST : FIRST + 30_000].to_numpy()
    return timed(lambda: case.predict(rows), 3)[0] / len(rows) * 1e6


def sampled_heads():
    names = ("case", "background", "predict", "general sampler", "its error", "default", "its error", "samples")
    print_header(*names, "at equal error", "lead", "target", "at 5%", "× predict")
    cases = on_flights()
    for name, size in [("XGBoost, probability", 1000), *((name, 100) for name in cases)]:
        if not wanted(name):
            continue
        case, keys = cases[name], {"output": cases[name].output}
        rows, background, truth = case.data[FIRST : FIRST + TIMED], case.data.tail(size), true_values(case, size)
        (old,) = measure(case.model, rows[:JUDGED], background, [keys | {"general": True}])
        runs = [keys, *(keys | {"method": {"samples": samples}} for samples in BUDGETS)]
        default, *others = measure(case.model, rows, background, runs)
        curve = [(run["total"], error(run["values"], truth)) for run in others]
        equal, five = time_for(before := error(old["values"], truth), curve), time_for(0.05, curve)
        predict = predict_time(case)
        measured = figure(predict), figure(old["total"]), f"{before:.1%}", figure(default["total"])
        leads = figure(equal), f"{old['total'] / equal:.0f}×", f"{TARGETS.get(name, 20)}×", figure(five)
        print_row(
            name,
            size,
            *measured,
            f"{error(default['values'], truth):.1%}",
            default["samples"],
            *leads,
            figure(five / predict),
        )


def wide_scorecard():
    """The flights' 28 features and two more."""
    flights = on_flights()["XGBoost, probability"]
    rows = flights.data.assign(
        cold_wind=lambda f: f["wind_speed"] / (f["temp"] + 1), load=lambda f: f["distance"] / f["seats"]
    )
    label = flights.predict(flights.data[:20_000].to_numpy()) > np.random.default_rng(0).random(20_000)
    return estimator_case("flights, 30, scorecard", scorecard(), rows, label, "log_odds")


def exact_scorecard():
    case = wide_scorecard()
    rows, background = case.data[FIRST:], case.data.tail(1000)
    runs = [{"output": "log_odds"}, {"output": "log_odds", "points": {"offset": 487.1, "factor": -28.85}}]
    predict = timed(lambda: case.model.predict_proba(rows), 3)[0] / len(rows) * 1e6
    print_header("scorecard of 30 columns", "predict", "solver", "× predict", "with the check")
    for name, run in zip(("log-odds", "points"), measure(case.model, rows, background, runs), strict=True):
        print_row(name, *map(figure, (predict, run["solve"], run["solve"] / predict, run["total"])))


def beside_shap():
    case = on_flights()["XGBoost, probability"]
    print_header("background", "shap's rescaling", "its error", "shapjobs", "its error")
    for size in (100, 1000):
        rows, background, truth = case.data[FIRST : FIRST + TIMED], case.data.tail(size), true_values(case, size)
        masker = shap.maskers.Independent(background, max_samples=size)
        explainer = shap.TreeExplainer(case.model, masker, model_output="probability")
        seconds, theirs = timed(lambda: explainer.shap_values(rows[:JUDGED], check_additivity=False))  # noqa: B023
        (ours,) = measure(case.model, rows, background, [{"output": "probability"}])
        errors = (f"{error(values, truth):.1%}" for values in (theirs, ours["values"]))
        print_row(size, figure(seconds / JUDGED * 1e6), next(errors), figure(ours["total"]), next(errors))


def whole_year():
    """The demo's job with its output changed, as a command, on both cores."""
    job = yaml.safe_load((demo := build_demo(WORK / "demo")).read_text())
    job["model"]["output"], job["output"]["path"] = "probability", "explained-probability"
    (path := demo.with_name("probability.yaml")).write_text(yaml.safe_dump(job))
    shutil.rmtree(output := path.with_name(job["output"]["path"]), ignore_errors=True)
    line = [sys.executable, "-m", "shapjobs", "run", path]
    seconds, _ = timed(lambda: subprocess.run(line, check=True, capture_output=True))
    runs = shapjobs.read(output, table="runs").to_pandas().sort_values("date")
    samples = shapjobs.read(output, columns=["sample_count"])["sample_count"][0]
    peaks = (int(runs["peak_worker_bytes"][:days].max()) >> 20 for days in (31, 365))
    print_header("the demo's year", "samples", "seconds", "a worker's peak MB, after January", "after December")
    print_row(f"{runs['rows_explained'].sum():,} rows", samples, figure(seconds), *peaks)


if __name__ == "__main__":
    print_setup("xgboost", "lightgbm", "sklearn", "shap")
    sampled_heads()
    for table in (exact_scorecard, beside_shap, whole_year):
        if wanted(table.__name__):
            table()
