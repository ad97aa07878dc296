import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapjobs
from tests.examples import HOUSES, SIXTEEN, one_exact_tree, price

METHODS = ["tree", "exact"]


def reference(*values):
    return {"kind": "reference", "reference": dict(zip(HOUSES, values, strict=False))}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("fill", "base", "attributions"),
    [
        (reference(0, 0, 0), 100, [70, 10, 0]),
        ({"kind": "reference", "reference": "zeros"}, 100, [70, 10, 0]),
        (reference(1, 0, 0), 160, [0, 20, 0]),
        ({"kind": "interventional", "background": HOUSES}, 136, [37, 7, 0]),
    ],
)
def test_ten_houses(fill, base, attributions, method):
    result = shapjobs.explain(one_exact_tree(HOUSES, price(HOUSES)), HOUSES.head(1), fill, method=method)
    assert_allclose([result.predictions[0], result.base_values[0]], [180, base], atol=1e-5)
    assert_allclose(result.values[0], attributions, atol=1e-5)
    assert result.values[0, 2] == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("fill", "base", "attributions"),
    [(reference(0, 0), 0, [20, 20]), ({"kind": "interventional", "background": SIXTEEN}, 7.5, [6.25, 26.25])],
)
def test_sixteen_houses(fill, base, attributions, method):
    model = one_exact_tree(SIXTEEN, 40 * SIXTEEN["large"] * SIXTEEN["garden"])
    result = shapjobs.explain(model, SIXTEEN.head(1), fill, method=method)
    assert_allclose(np.r_[result.base_values, result.values[0]], [base, *attributions], atol=1e-5)


def test_ten_houses_on_a_budget_too_small_to_enumerate():
    method = {"kind": "sampled", "samples": 32}
    result = shapjobs.explain(price, HOUSES.head(1), "interventional", background=HOUSES, method=method)
    assert result.sample_counts[0] == 32
    assert result.std_errors[0, :2].min() > 0
    assert (np.abs(result.values[0] - [37, 7, 0]) <= 3 * result.std_errors[0]).all()
    assert_allclose(result.values.sum(), 180 - 136)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_ten_houses_by_matching(method):
    fill = {"kind": "conditional", "estimator": "matching", "background": HOUSES}
    result = shapjobs.explain(price, HOUSES.head(1), fill, method=method)
    assert_allclose(np.r_[result.base_values, result.values[0]], [136, 52 / 3, 31 / 3, 49 / 3])
    assert (result.std_errors.max(), result.sample_counts[0], result.unmatched_shares[0]) == (0, 0, 0)
