"""Time whichever shapjobs is first on the path. heads.py sends the work, and gets the results, as pickles.

What is prepared once for a job is not counted.
"""

import pickle
import sys
import warnings

import numpy as np

import shapjobs

in_memory = sys.modules[shapjobs.explain.__module__]  # the releases have it in different places
Stopwatch = in_memory.Stopwatch

SECONDS = 2  # a run that is quicker than this is repeated, and its best time counts


def run(model, rows, background, general=False, **keys):
    if general:
        from shapjobs.solvers import choose

        choose.beyond_limits = lambda *_: "the benchmark asks for the general sampler"
    in_memory._explanation = lambda explainer, table, *own: (explainer, table)
    explainer, table = shapjobs.explain(model, rows, "interventional", background=background, **keys)
    explainer.explain(table.slice(0, 2), Stopwatch())  # loads the kernels
    step, times = explainer.solver.batch_rows, []
    while sum(total for total, _ in times) < SECONDS:
        watch = Stopwatch()
        parts = [explainer.explain(table.slice(i, step), watch).credits for i in range(0, len(table), step)]
        times.append((sum(watch.seconds.values()), watch.seconds["solve"]))
    total, solve = np.min(times, axis=0) / len(table) * 1e6
    values = np.moveaxis(np.concatenate([part.values for part in parts])[:1000], 1, 2)
    values = values[:, :, 0] if values.shape[2] == 1 else values
    return {"total": total, "solve": solve, "values": values, "samples": int(parts[0].sample_count.max())}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    model, rows, background, runs = pickle.load(sys.stdin.buffer)
    pickle.dump([run(model, rows, background, **keys) for keys in runs], sys.stdout.buffer)
