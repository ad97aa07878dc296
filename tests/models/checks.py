"""The comparison that every library's tests make."""

import numpy as np
from numpy.testing import assert_allclose

import shapjobs
from shapjobs.api.arguments import _model, _read_model
from shapjobs.explainer.user_rows import UserRows
from tests import oracle


def load(model, rows, keys):
    given = UserRows.of(rows, "rows")
    model, keys = _read_model(model, keys)
    return _model(model, given, given.examples(), keys)


def assert_exact(model, predict, rows, background, scale=1.0, cover=True, **keys):
    """All three fills agree with brute force, and each prediction with `predict`, the library's own."""
    atol = 1e-5 * scale
    one = background.head(1)
    reference = {name: None if one[name].isna().all() else one[name].iloc[0] for name in one}
    for fill, fill_rows in (
        ({"kind": "interventional", "background": background}, background),
        ({"kind": "reference", "reference": reference}, one),
    ):
        result = shapjobs.explain(model, rows, fill, method="tree", **keys)
        assert_allclose(result.values, oracle.against_background(predict, rows, fill_rows), atol=atol)
        assert_allclose(result.predictions, predict(rows), atol=atol)
        assert_allclose(result.base_values[0], np.mean(predict(fill_rows), axis=0, dtype=float), atol=atol)
    result = shapjobs.explain(model, rows, "path_dependent", method="tree", **keys)
    assert_allclose(result.base_values + result.values.sum(axis=1), predict(rows), atol=atol)
    if cover:
        loaded = load(model, rows, keys)
        margins, count = loaded.structure.margins, len(loaded.features)
        inputs = margins.inputs_of(
            loaded.encoder.encode(UserRows.of(rows.head(3), "rows").table(loaded.features, {})), np.arange(count)
        ).tested
        expected = np.array([oracle.shapley(oracle.cover_game(margins.forest, row, count), count) for row in inputs])
        assert_allclose(result.values[:3].reshape(expected.shape), expected, atol=atol)
    return result


def beside_thresholds(model, rows, dtype, count=12, seed=0, **keys):
    """Rows whose float columns sit on the model's thresholds, or one step to either side."""
    loaded, random = load(model, rows, keys), np.random.default_rng(seed)
    forest, rows = loaded.structure.margins.forest, rows.head(count).copy()
    for feature, name in enumerate(loaded.features):
        here = (forest.column >= 0) & (forest.owner[forest.column] == feature) & (forest.category < 0)
        thresholds = forest.threshold[here & (np.abs(forest.threshold) < 1e30)].astype(dtype)
        if rows[name].dtype.kind == "f" and len(thresholds):
            on = random.choice(thresholds, len(rows))
            steps = [np.nextafter(on, dtype(-np.inf)), on, np.nextafter(on, dtype(np.inf))]
            rows[name] = np.choose(random.integers(3, size=len(rows)), steps).astype(float)
    return rows
