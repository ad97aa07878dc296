"""The tree solver on one core, beside Woodelf, shap, shapiq, each library's own contributions and plain predict.

python benchmarks/trees.py [CASE ...] [--no-peers]

Preparation is included on every side. A peer too slow for all the rows is timed on two smaller
numbers of rows, and its fixed cost and cost for each row are carried over to the full number.
"""

import sys
import warnings

from common import figure, print_header, print_row, print_setup, prepared, timed  # isort: skip

import numpy as np
import pyarrow as pa
from tree_cases import CASES, trained

PEER_SECONDS = 3


def ours(model, rows, background):
    """Seconds to prepare, seconds to solve, seconds for the library to predict, and some values."""
    new_solver, loaded, fill = prepared(model, background)
    encoded = loaded.encoder.encode(pa.Table.from_pandas(rows), fill.rows)
    repeats = 3 if len(rows) > 50_000 else 2
    preparing, solver = timed(new_solver, repeats)
    step = solver.batch_rows
    batches = [encoded.take(slice(start, start + step)) for start in range(0, len(rows), step)]
    predicting, predictions = timed(lambda: [loaded.predict(batch) for batch in batches], repeats)
    solving, attributions = timed(lambda: list(map(solver.solve, batches, predictions)), repeats)
    return preparing, solving, predicting, attributions[0].values[:, -1]


def copy_matching(explain, rows, first):
    """Seconds for all the rows, and the values of the first few."""
    small, values = timed(lambda: explain(rows.head(first)))
    count, seconds = first, small
    while count < len(rows) and seconds < small * 1.5 + PEER_SECONDS:
        count = min(count * 4, len(rows))
        seconds = timed(lambda: explain(rows.head(count)))[0]  # noqa: B023
    return seconds + (seconds - small) / max(count - first, 1) * (len(rows) - count), np.asarray(values)


def woodelf(model, rows, background):
    from woodelf import WoodelfExplainer

    return (
        WoodelfExplainer(model, background)
        .shap_values(rows, as_df=True, verbose=False)
        .reindex(columns=rows.columns, fill_value=0)
    )


def with_shap(model, rows, background):
    import shap

    if background is None:
        explainer = shap.TreeExplainer(model, feature_perturbation="tree_path_dependent")
    else:
        every_row = shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.TreeExplainer(model, every_row, feature_perturbation="interventional")
    return explainer.shap_values(rows, check_additivity=False)


def with_shapiq(model, rows, background):
    import shapiq

    options = {} if background is None else {"mode": "interventional", "reference_dataset": background.to_numpy()}
    found = shapiq.TreeExplainer(model, backend="shapiq", **options).explain_X(rows.to_numpy())
    return [[values[(i,)] for i in range(rows.shape[1])] for values in found]


def peers(case, model, rows, background, expected):
    """µs a row for each peer, with a star where its values differ from ours."""
    runs = {
        "woodelf": (lambda some: woodelf(model, some, background), case.woodelf_rows),
        "shap": (lambda some: with_shap(model, some, background), 8),
        "shapiq": (lambda some: with_shapiq(model, some, background), 2),
        "own": (lambda some: case.contributions(model, some), 64)
        if background is None and case.contributions
        else None,
    }
    costs, cells = [], []
    for name, run in runs.items():
        try:
            seconds, values = copy_matching(run[0], rows, run[1]) if run else (None, None)
        except Exception as error:
            print(f"{name} fails: {type(error).__name__}: {str(error)[:80]}", file=sys.stderr)
            seconds = None
        differs = seconds and not np.allclose(values, expected[: len(values)], atol=2e-3)
        costs += [seconds] if seconds else []
        cells.append(figure(seconds and seconds / len(rows) * 1e6) + "*" * bool(differs))
    return min(costs, default=None), cells


def main():
    warnings.simplefilter("ignore")
    print_setup("xgboost", "lightgbm", "catboost", "sklearn", "shap", "shapiq", "woodelf")
    print_header(
        "µs a row",
        "fill",
        "predict",
        "shapjobs",
        "of which preparing",
        "Woodelf",
        "shap",
        "shapiq",
        "own",
        "lead",
        "× predict",
        "solver alone",
    )
    for name in [name for name in sys.argv[1:] if name in CASES] or CASES:
        case = CASES[name]
        model, rows, background = trained(name)
        for fill, fill_rows in (("interventional", background), ("cover", None)):
            preparing, solving, predicting, values = ours(model, rows, fill_rows)
            skipped = None, ["–"] * 4
            best, cells = skipped if "--no-peers" in sys.argv else peers(case, model, rows, fill_rows, values)
            total = preparing + solving
            times = (figure(seconds / len(rows) * 1e6) for seconds in (predicting, total, preparing))
            ratios = best and best / total, total / predicting, solving / predicting
            print_row(case.title, fill, *times, *cells, *map(figure, ratios))


if __name__ == "__main__":
    main()
