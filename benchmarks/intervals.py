"""How often value ± 1.96 × std_error holds the exact value.

python benchmarks/intervals.py [general_sampler] [heads] [estimators]

Only cells that sampling moves are counted, so that exact ones do not flatter the figures.
"""

import sys

from common import print_header, print_row, print_setup  # isort: skip

import numpy as np
from head_cases import on_digits, on_flights
from sampling_cases import cases

SEEDS = range(100, 105)
ROUNDING = 3e-6
SETTINGS = {
    "reference row, 64": (1, {"samples": 64}),
    "100 rows, 32": (100, {"samples": 32}),
    "100 rows, 400": (100, {"samples": 400}),
    "100 rows, 2,000": (100, {"samples": 2000}),
    "100 rows, to a target": (100, None),
    "large, 400": (None, {"samples": 400}),
    "large, to a target": (None, None),
}
HEAD_SETTINGS = {
    "reference row, 64": (1, {"samples": 64}),
    "100 rows, 32": (100, {"samples": 32}),
    "100 rows, default": (100, {}),
    "100 rows, to a target": (100, None),
    "1,000 rows, default": (1000, {}),
}
LARGE = {"diabetes": 370, "wine": 114, "twelve": 300, "flights": 100_000, "cancer": 500, "digits": 1700}


def coverage(case, size, method, estimator=None):
    if method is None:  # a target that takes a typical row some rounds
        trial = case.explain(size, estimator, kind="sampled", samples=800)
        method = {
            "target_std_error": np.median(trial.std_errors.reshape(len(trial.values), -1).max(axis=1)),
            "max_samples": 4000,
        }
    results = [case.explain(size, estimator, kind="sampled", seed=seed, **method) for seed in SEEDS]
    missed = np.abs([result.values - case.exact(size, estimator) for result in results])
    errors = np.array([result.std_errors for result in results])
    assert missed[errors == 0].max(initial=0) < 1e-5, "a cell with error 0 is not exact"
    if missed.ndim == 4:  # several outputs
        missed, errors = np.moveaxis(missed, 3, 2), np.moveaxis(errors, 3, 2)
    covered, moved = missed <= 1.96 * errors + ROUNDING, missed.max(axis=0) > ROUNDING
    rare = moved & case.rarely_active
    return f"{100 * covered[:, moved].mean():.1f}" + (
        f" ({100 * covered[:, rare].mean():.0f})" if rare.sum() > 15 else ""
    )


def general_sampler():
    print_header("background, samples", *SETTINGS)
    for name, case in cases().items():
        print_row(case.title, *(coverage(case, size or LARGE[name], method) for size, method in SETTINGS.values()))


def heads():
    print_header("background, samples", *HEAD_SETTINGS)
    for case in [*on_flights(20).values(), *on_digits().values()]:
        print_row(case.title, *(coverage(case, *setting) for setting in HEAD_SETTINGS.values()))


def estimators():
    print_header("estimator", "data", "32", "400", "to a target")
    pairs = [(estimator, name) for estimator in ("gaussian", "copula", "forest") for name in ("diabetes", "wine")]
    for estimator, name in [*pairs, ("forest", "twelve")]:
        case, methods = cases()[name], ({"samples": 32}, {"samples": 400}, None)
        print_row(estimator, case.title, *(coverage(case, LARGE[name], method, estimator) for method in methods))


if __name__ == "__main__":
    print_setup("xgboost", "sklearn")
    for table in (general_sampler, heads, estimators):
        if table.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            table()
