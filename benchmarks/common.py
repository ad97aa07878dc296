"""What the benchmarks share. Importing this pins every numeric library to one thread."""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

import compileall
import platform
import time
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path

import numpy as np
import pyarrow as pa

from shapjobs.config.model import ModelSettings
from shapjobs.config.settings import ExplainerSettings
from shapjobs.demo.flights import CATEGORIES, FEATURES, load_flights
from shapjobs.explainer.explainer import Explainer
from shapjobs.games.fits import Fits
from shapjobs.models.load import adopt_model
from shapjobs.solvers.choose import choose_solver

CHECKOUT = Path(__file__).parents[1]
WORK = CHECKOUT / "benchmarks/work"
WORK.mkdir(exist_ok=True)
compileall.compile_dir(CHECKOUT / "shapjobs", quiet=1)  # as pip does when it installs it


@cache
def flights():
    """(features, label): distinct rows in random order, with categories as codes so that peers can run."""
    rows = load_flights().drop_duplicates(FEATURES).sample(frac=1, random_state=0, ignore_index=True)
    for name in CATEGORIES:
        rows[name] = rows[name].cat.codes + 1  # with -1 for a missing one, each job would have to set model.missing
    return rows[FEATURES].astype(np.float32), rows["late"]


def timed(action, repeats=1):
    """The least wall time of some repeats, and the last result."""
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = action()
        best = min(best, time.perf_counter() - start)
    return best, result


def print_setup(*modules):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())
    owners = packages_distributions()
    versions = ", ".join(f"{name} {version(owners[name][0])}" for name in modules)
    print(f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}\n", flush=True)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def figure(number):
    """Three significant digits, without an exponent."""
    return "–" if number is None else f"{float(f'{number:.3g}'):,g}"


def prepared(model, background, **keys):
    """A function that prepares a new tree solver, and the model and fill that it is for."""
    loaded = adopt_model(model, ModelSettings())
    fill = {"kind": "path_dependent"} if background is None else {"kind": "interventional", "background": {}}
    table = None if background is None else pa.Table.from_pandas(background)
    bound = Explainer(loaded, table, ExplainerSettings(fill=fill, method={"kind": "tree"}, **keys))
    return lambda: choose_solver(bound.model, bound.fill, bound.settings.method, Fits()).solver, bound.model, bound.fill
