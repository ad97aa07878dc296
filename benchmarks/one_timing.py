"""Time an explainer in a process of its own. heads.py and cliff.py send the work, and get the results, as pickles.

What is prepared once for a job is not counted.
"""

import importlib
import pickle
import sys
import time
import warnings

import numpy as np
import pyarrow as pa

import shapjobs
from shapjobs.common.log import Stopwatch

SECONDS = 2  # a run that is quicker than this is repeated, and its best time counts


def run(model, rows, background, general=False, **keys):
    if general:
        from shapjobs.solvers import choose

        choose.beyond_limits = lambda *_: "the benchmark asks for the general sampler"
    importlib.import_module("shapjobs.api.explain").explanation_of = lambda loaded, *_: loaded.explainer
    start = time.perf_counter()
    explainer = shapjobs.explain(model, rows[:2], "interventional", background=background, **keys)  # loads the kernels
    prepare = time.perf_counter() - start
    table, times = pa.Table.from_pandas(rows), []
    while sum(total for total, _ in times) < SECONDS:
        watch = Stopwatch()
        found = explainer.explain(table, watch=watch).attributions
        times.append((sum(watch.seconds.values()), watch.seconds["solve"]))
    total, solve = np.min(times, axis=0) / len(table) * 1e6
    values = np.moveaxis(found.values[:1000], 1, 2)
    values = values[:, :, 0] if values.shape[2] == 1 else values
    return {
        "prepare": prepare,
        "total": total,
        "solve": solve,
        "values": values,
        "samples": int(found.sample_count.max()),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    model, rows, background, runs = pickle.load(sys.stdin.buffer)
    pickle.dump([run(model, rows, background, **keys) for keys in runs], sys.stdout.buffer)
