"""Error against predictions, beside shap's and shapiq's estimators; and where a sampled job's time goes.

python benchmarks/sampling.py

Every estimator plays the same game, against 100 background rows, and its predictions are counted.
"""

import logging
import time
from functools import partial
from pathlib import Path

from common import WORK, figure, print_header, print_row, print_setup  # isort: skip

import matplotlib.pyplot as plt
import numpy as np
import shap
import shapiq
from sampling_cases import cases

import shapjobs
from shapjobs.demo.build import build_demo
from shapjobs.models.formats.xgboost import XGBoostPredictor

BUDGETS = (3000, 10_000, 30_000, 100_000, 300_000)
SIZE, COUNT = 100, 20
SHAPIQ = {  # each with its options, by the players and the coalitions that it may ask for
    "KernelSHAP": lambda *_: {"pairing_trick": True},
    "OddSHAP": lambda *_: {},
    "SVARM": lambda *_: {},
    "PermutationSamplingSV": lambda *_: {},
    "RegressionMSR": lambda *_: {"index": "SV"},
    "LeverageSHAP": lambda *_: {},
    "PolySHAP": lambda players, coalitions: {
        "pairing_trick": True,
        **({"max_order": 3} if coalitions > players**3 / 3 else {"max_terms": max(coalitions // 3, players + 1)}),
    },
}


def with_shap(kind, predict, rows, background, budget):
    if kind == "Permutation":
        masker = shap.maskers.Independent(background, max_samples=SIZE)
        evaluations = max(budget // SIZE, 2 * rows.shape[1] + 1)
        return shap.PermutationExplainer(predict, masker, seed=0)(rows, max_evals=evaluations, silent=True).values
    if kind == "Kernel":
        return shap.KernelExplainer(predict, background).shap_values(
            rows, nsamples=budget // SIZE, l1_reg=0, silent=True
        )
    return shap.SamplingExplainer(predict, background).shap_values(
        rows, nsamples=budget // 2, min_samples_per_feature=20, silent=True
    )


def with_shapiq(kind, predict, rows, background, budget):
    def coalition_values(row, known):
        mixed = np.where(np.atleast_2d(known)[:, None, :], row, background)
        return predict(mixed.reshape(-1, len(row))).reshape(-1, SIZE).mean(axis=1)

    options = SHAPIQ[kind](rows.shape[1], budget // SIZE)
    estimators = (getattr(shapiq, kind)(n=len(row), random_state=i, **options) for i, row in enumerate(rows))
    found = (
        e.approximate(budget // SIZE, partial(coalition_values, row)) for e, row in zip(estimators, rows, strict=True)
    )
    return np.array([[values[(i,)] for i in range(rows.shape[1])] for values in found])


def with_shapjobs(predict, rows, background, budget):
    """What is fitted once for a job is not counted: the counter is read between two batches."""
    samples = budget // (rows.shape[1] - 1) * (2 if budget == BUDGETS[-1] else 1)  # it plays no coalition twice
    samples = samples if samples < 4 * SIZE else round(samples / (4 * SIZE)) * 4 * SIZE
    explain = partial(
        shapjobs.explain, lambda frame: predict(frame.to_numpy()), fill="interventional", background=background
    )
    explain(rows[:0], method={"kind": "sampled", "samples": samples})
    predict.count = -predict.count
    return explain(rows, method={"kind": "sampled", "samples": samples}).values


def curve(estimator, case):
    """(predictions a row, root mean square error) at each budget."""
    points = []
    for budget in BUDGETS:

        def counting(x):
            counting.count += len(x)
            return case.predict(x).astype(float)

        counting.count = 0
        np.random.seed(0)
        try:
            values = estimator(counting, case.rows[:COUNT].to_numpy(), case.data.tail(SIZE).to_numpy(), budget)
        except (ValueError, np.linalg.LinAlgError):  # too small a budget for it
            continue
        points.append((counting.count / COUNT, np.sqrt(np.mean((values - case.exact(SIZE)[:COUNT]) ** 2)) + 1e-9))
    return np.array(points).reshape(-1, 2)


def needed(points, error):
    """The predictions at which a curve first reaches this error. If it never does, the most that any peer was given."""
    if (errors := np.minimum.accumulate(points[:, 1]))[-1] > error:
        return BUDGETS[-1]
    return np.exp(np.interp(-np.log(error), -np.log(errors), np.log(points[:, 0])))


def compare_with_peers():
    peers = {f"shap {kind}": partial(with_shap, kind) for kind in ("Permutation", "Kernel", "Sampling")}
    peers |= {f"shapiq {kind}": partial(with_shapiq, kind) for kind in SHAPIQ if getattr(shapiq, kind, None)}
    print_header(
        "case", *(text for size in ("10,000", "100,000") for text in (f"our error at {size}", "best peer", "lead"))
    )
    _, panels = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    for name, panel in zip(("wine", "twelve", "flights", "cancer"), panels.flat, strict=True):
        case = cases()[name]
        ours, theirs = curve(with_shapjobs, case), {peer: curve(run, case) for peer, run in peers.items()}
        errors = np.exp(np.interp(np.log([1e4, 1e5]), *np.log(ours.T)))
        cost, best = min((needed(points, errors[0]), peer) for peer, points in theirs.items() if len(points))
        later, then = min((needed(points, errors[1]), peer) for peer, points in theirs.items() if len(points))
        print_row(
            case.title, f"{errors[0]:.2g}", best, figure(cost / 1e4), f"{errors[1]:.2g}", then, figure(later / 1e5)
        )
        for label, points in {"shapjobs": ours, **theirs}.items():
            panel.loglog(
                *points.T, label=label, marker=".", **({"color": "black", "lw": 2.5} if points is ours else {})
            )
        panel.set(title=case.title, xlabel="predictions a row", ylabel="root mean square error")
        panel.set_ylim(errors[0] / 30, errors[0] * 30)
    plt.figlegend(*panels.flat[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    plt.savefig(Path(__file__).parents[1] / "docs" / "error-against-predictions.png", dpi=90)


def share_of_predict():
    folder, inside = build_demo(WORK / "demo").parent, []
    score = XGBoostPredictor.score

    def timed_score(*arguments, **options):
        start, scores = time.perf_counter(), score(*arguments, **options)
        inside.append(time.perf_counter() - start)
        return scores

    XGBoostPredictor.score = timed_score
    job = {
        "name": "share",
        "input": {"path": folder / "flights" / "date=2013-01-02"},
        "model": {"path": folder / "model.json"},
        "fill": {"kind": "interventional", "background": {"path": folder / "background.parquet"}},
        "method": {"kind": "sampled", "seed": time.time_ns()},
        "output": {"path": WORK / "share"},
        "cluster": {"executor": "serial"},
    }
    start, _ = time.perf_counter(), shapjobs.run(job)
    seconds = time.perf_counter() - start
    print(f"\nA day of the demo, 400 samples: {seconds:.1f} s, {sum(inside) / seconds:.0%} inside predict")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print_setup("xgboost", "shap", "shapiq")
    compare_with_peers()
    share_of_predict()
