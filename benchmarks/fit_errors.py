"""Fit the constants of the standard error, on made-up data only. intervals.py then tries them on real data.

python benchmarks/fit_errors.py
"""

import multiprocessing
from dataclasses import replace
from functools import cache

import common  # noqa: F401  # isort: skip

import numpy as np
import pandas as pd
from head_cases import heads
from sampling_cases import boosted, estimator_case, pairs_of
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.neural_network import MLPClassifier

from shapjobs.solvers.coalitions import errors, rounds

SEEDS = range(3)
SETTINGS = [
    (1, 16),
    (1, 64),
    (1, 400),
    (20, 96),
    (100, 8),
    (100, 32),
    (100, 128),
    (100, 400),
    (100, 1200),
    (1000, 64),
    (1000, 400),
]
ROUNDING = 3e-6
GROUP_CELLS = 1000


def made_up(features, size, seed):
    """Columns that are smooth, skewed, counted or rarely set, with effects of all sizes and some products."""
    random = np.random.default_rng(seed)
    latent = random.normal(size=(size, features)) + random.normal(size=(size, 3)) @ random.normal(0, 0.4, (3, features))
    forms = [
        lambda x: x,
        np.exp,
        lambda x: np.round(x).clip(-1, 3),
        lambda x: x > np.quantile(x, random.uniform(0.9, 0.995)),
    ]
    rows = np.column_stack([forms[i % 4](column) for i, column in enumerate(latent.T)]).astype("f4")
    shaped = np.tanh((rows - rows.mean(axis=0)) / rows.std(axis=0) / 2)
    score = shaped @ (random.normal(size=features) * random.random(features) ** 3)
    for _ in range(features // 3):
        score += random.normal() * shaped[:, random.choice(features, random.integers(2, 4), replace=False)].prod(axis=1)
    score = score / score.std() + random.normal(0, 0.4, size)
    return pd.DataFrame(rows).add_prefix("x"), np.maximum(score - np.quantile(score, 0.7), 0)


@cache
def cases():
    return list(_cases())


def _cases():
    for features, size in ((10, 1500), (24, 12_000), (48, 2000)):
        rows, amount = made_up(features, size, seed=features)
        name = f"made up, {features}"
        with_heads = heads(name, rows, amount, trees=30)
        yield from with_heads.values()
        if features > 10:  # with fewer, the general sampler comes too near to the sampled truth
            yield from (replace(with_heads[key], hidden=True) for key in ("XGBoost, probability", "Tweedie amount"))
        yield boosted(f"{name}, raw", rows, amount > 0, trees=40, depth=5)
        yield boosted(f"{name}, raw, shallow", rows, amount > 0, trees=30, depth=4)
    for features, layers in ((9, [16]), (10, [32, 16])):
        rows, amount = made_up(features, 1500, seed=features + 100)
        name, model = f"made up, {features}, small", MLPClassifier(layers, random_state=0)
        yield (network := estimator_case(f"{name} network", model, rows, amount > 0, "probability", "exact"))
        yield from map(pairs_of, (network, boosted(f"{name} trees", rows, amount > 0, trees=20, depth=5)))


def trials(case):
    """Groups of cells that should each be covered 95%.

    With the constants that now serve them come their evidence, and the variance that would just do.
    """
    calls, constants, rare = [], [], case.rarely_active

    def recording(*arguments):
        calls.append(errors.evidence(*arguments[:-1]))
        constants.append(arguments[-1])
        return errors.standard_errors(*arguments)

    for size, samples in SETTINGS:
        truth, rounds.standard_errors = case.exact(size), recording
        results = [case.explain(size, kind="sampled", samples=samples, seed=seed) for seed in SEEDS]
        missed = np.abs([result.values - truth for result in results])
        missed = np.moveaxis(missed.reshape(*missed.shape[:3], -1), 3, 2)
        own = [call for call in calls if call.squares.shape == missed.shape[1:]][-len(SEEDS) :]
        seen = np.stack([np.broadcast_arrays(*call) for call in own], axis=1)
        needed = np.square(np.maximum(missed - ROUNDING, 1e-30) * errors.Evidence(*seen).draw_pairs / 1.96)
        drawn = np.array([result.sample_counts > 0 for result in results])[:, :, None, None]
        for kind in (rare, ~rare):
            if len(cells := np.flatnonzero((missed.max(axis=0) > ROUNDING) & drawn & kind)):
                cells = np.random.default_rng(0).permutation(cells)[:GROUP_CELLS]
                yield constants[-1], (seen.reshape(len(seen), -1)[:, cells], needed.ravel()[cells])
        calls.clear()


def by_noisiness(seen, needed):
    """Quiet rows and noisy ones must each be covered, so that neither makes up for the other."""
    halves = np.array_split(np.argsort(errors.Evidence(*seen).noisiness, kind="stable"), 2)
    return [(seen[:, half], needed[half]) for half in halves if len(half)]


def fit(groups):
    """Bring each group's coverage to 95%. The quantile loss, beside it, prefers intervals that are narrow."""
    groups = [half for group in groups for half in by_noisiness(*group)]
    seen, needed = (np.concatenate(parts, axis=-1) for parts in zip(*groups, strict=True))
    sizes = np.array([len(cells) for _, cells in groups])
    group, weights = np.repeat(np.arange(len(sizes)), sizes), np.minimum(sizes, 300)

    def loss(logs):
        variance = errors.variance(errors.Evidence(*seen), errors.Constants(*np.exp(logs)))
        slack = np.log(np.maximum(variance, 1e-60) / needed)
        coverage = np.bincount(group, expit(10 * slack)) / sizes
        quantile_loss = np.bincount(group, np.where(slack < 0, 0.95 * np.minimum(-slack, 4), 0.05 * slack)) / sizes
        return np.average(1e4 * (coverage - 0.95) ** 2 + 20 * quantile_loss, weights=weights)

    return errors.Constants(
        *np.exp(minimize(loss, np.zeros(len(errors.Constants._fields)), options={"eps": 1e-4, "gtol": 1e-2}).x)
    )


def trials_of(number):
    return list(trials(cases()[number]))


if __name__ == "__main__":
    count = len(cases())
    with multiprocessing.get_context("spawn").Pool() as pool:
        found = [group for groups in pool.map(trials_of, range(count), chunksize=1) for group in groups]
    for name in ("FOR_PERMUTATIONS", "FOR_CYCLIC"):
        now = getattr(errors, name)
        fitted = fit([group for constants, group in found if constants == now])
        print(f"{name} = Constants({', '.join(f'{value:.3g}' for value in fitted)})    (now {tuple(now)})")
