"""Interactions and groups on the depth-6 model, on one core, with preparation included.

python benchmarks/questions.py
"""

import warnings
from functools import partial

from common import prepared, figure, print_header, print_row, print_setup, timed  # isort: skip

import numpy as np
import pyarrow as pa
import xgboost
from tree_cases import trained
from trees import copy_matching
from woodelf import WoodelfExplainer

from shapjobs.demo.flights import WEATHER

GROUPS = {"weather": WEATHER, "destination": ["dest", "distance", "dest_lat", "dest_lon", "dest_alt", "dest_tz"]}


def ours(model, rows, background, groups=None, pairs=False):
    """Seconds, and the first batch's attributions."""
    new_solver, loaded, _ = prepared(
        model, background, players={"groups": groups}, interactions="all" if pairs else None
    )
    encoded, prediction = loaded.encoder.encode(pa.Table.from_pandas(rows)), np.zeros((1, 1))

    def solve():
        solver = new_solver()
        for start in reversed(range(0, len(rows), solver.batch_rows)):
            attributions = solver.solve(encoded.take(slice(start, start + solver.batch_rows)), prediction)
        return attributions

    return timed(solve, 3)


def woodelf(model, background, rows):
    explainer = WoodelfExplainer(model, background)
    return explainer.shap_interaction_values(rows, include_interaction_with_itself=False, as_df=True, verbose=False)[:1]


def own(model, rows):
    return model.predict(xgboost.DMatrix(rows), pred_interactions=True)


def main():
    warnings.simplefilter("ignore")
    print_setup("xgboost", "woodelf")
    model, rows, background = trained("depth6")
    print_header("µs a row", "values", "with groups", "values and all pairs", "Woodelf's pairs", "XGBoost's", "lead")
    for fill, fill_rows in (("interventional", background), ("cover", None)):
        plain, grouped = ours(model, rows, fill_rows)[0], ours(model, rows, fill_rows, GROUPS)[0]
        paired, attributions = ours(model, rows, fill_rows, pairs=True)
        peers = [copy_matching(partial(woodelf, model, fill_rows), rows, 12_500)[0], None]
        if fill_rows is None:
            peers[1], theirs = copy_matching(partial(own, model), rows, 16)
            assert np.allclose(2 * theirs[:, *np.triu_indices(28, 1)], attributions.pairs[:16, 0], atol=1e-4)
        costs = (figure(seconds and seconds / len(rows) * 1e6) for seconds in (plain, grouped, paired, *peers))
        print_row(fill, *costs, figure(min(filter(None, peers)) / paired))


if __name__ == "__main__":
    main()
