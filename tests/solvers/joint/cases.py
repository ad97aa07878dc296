"""Rows, and the two comparisons with brute force that every joint model gets."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import shapjobs
from tests import oracle

NUMBERS = ["income", "debt", "age", "rate"]


def applicants(count=900, seed=0, towns=12):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "income": random.lognormal(size=count),
            "debt": random.lognormal(size=count),
            "town": [f"town {number}" for number in random.integers(towns, size=count)],
            "age": random.integers(18, 70, count).astype(float),
            "trade": random.choice(list("abcde"), count),
            "rate": random.random(count),
        }
    )
    place = np.sin(3.0 * pd.factorize(rows["town"] + rows["trade"])[0])
    risk = np.log(rows["debt"] / rows["income"]) + rows["rate"] * (rows["age"] < 40) + 2 * place * (rows["rate"] > 0.3)
    return rows, risk.to_numpy() + random.normal(0, 0.3, count)


ROWS, RISK = applicants()
BAD = (RISK > 0.5) * 1


def explained(model, rows=ROWS[:4], background=ROWS[-9:], **keys):
    return shapjobs.explain(model, rows, "interventional", background=background, **keys)


def assert_exact(model, predict, rows=ROWS[:4], background=ROWS[-9:], groups=None, **keys):
    groups = groups or {}
    result = explained(model, rows, background, players={"groups": groups}, **keys)
    assert result.method in ("tree", "additive")
    assert not result.sample_counts.any() and not result.std_errors.any()
    players = [groups.get(name, [name]) for name in result.features]
    truth = oracle.against_background(predict, rows, background, players)
    assert_allclose(result.values, truth, atol=3e-6 * max(np.abs(truth).max(), 1))
    return result


def assert_sampled(model, predict, rows=ROWS[:4], background=ROWS[-9:], groups=None, **keys):
    """With so many samples, a bias of a hundredth of a typical value would show."""
    groups = groups or {}
    method = {"kind": "sampled", "samples": 8000} | keys.pop("method", {})
    result = explained(model, rows, background, players={"groups": groups}, method=method, **keys)
    truth = oracle.against_background(predict, rows, background, [groups.get(name, [name]) for name in result.features])
    size = np.sqrt(np.mean(truth**2))
    assert (np.abs(result.values - truth) <= 4.5 * result.std_errors + 1e-5 * size).all()
    assert np.sqrt(np.mean(result.std_errors**2)) < 0.02 * size
    return result


def strategy(monkeypatch, model, **keys):
    """What `plan` would say of the method."""
    with monkeypatch.context() as patch:
        patch.setattr("shapjobs.api.explain.explanation_of", lambda loaded, *_: loaded.explainer)
        explainer = explained(model, **keys)
    return f"{explainer.solver.method}: {explainer.prepare().reason}; {explainer.solver.strategy}"


def probability(model):
    return lambda rows: np.squeeze(
        model.predict_proba(rows)[:, 1:] if len(model.classes_) == 2 else model.predict_proba(rows)
    )
