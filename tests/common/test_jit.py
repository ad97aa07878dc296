import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
KERNEL = """
from shapjobs.common.jit import kernel
from shapjobs.solvers.helper import step

@kernel
def total(count):
    return step() * count
"""
HELPER = "from shapjobs.common.jit import inner\n@inner\ndef step():\n    return {}"
USE = """
import logging, shapjobs.solvers
logging.basicConfig(level="INFO", format="%(message)s")
shapjobs.solvers.__path__.append(".")
from shapjobs.solvers.toy import total
print(total(2))
"""


def test_one_process_compiles_says_so_and_does_again_when_a_helper_changes(tmp_path):
    def use_at_once(processes):
        line, env = [sys.executable, "-B", "-c", USE], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started = [subprocess.Popen(line, **options) for _ in range(processes)]
        return sorted([line.split()[0] for line in each.communicate()[0].splitlines()] for each in started)

    (tmp_path / "toy.py").write_text(KERNEL)
    (tmp_path / "helper.py").write_text(HELPER.format(3))
    assert use_at_once(3) == [["6"], ["6"], ["Compiling", "6"]]
    (tmp_path / "helper.py").write_text(HELPER.format(4))
    assert use_at_once(1) == [["Compiling", "8"]]


AFTER_THE_IMAGES_SCRIPT = """
import importlib, pkgutil, runpy, sys
import shapjobs
from shapjobs.common.jit import Kernel

runpy.run_path("docker/compile_kernels.py", run_name="__main__")
names = [each.name for each in pkgutil.walk_packages(shapjobs.__path__, "shapjobs.")]
modules = [importlib.import_module(name) for name in names if name.split(".")[1] in ("solvers", "games", "tables")]
modules += [module for name, module in list(sys.modules.items()) if name.startswith("shapjobs.")]
kernels = {each.dispatcher for module in modules for each in vars(module).values() if isinstance(each, Kernel)}
kernels = {each for each in kernels if not any(each.__name__ in other.__code__.co_names for other in kernels)}
before = {each: len(each.signatures) for each in kernels}
shapjobs.run(sys.argv[1])
from tests.models import zoo
method = {"kind": "sampled", "samples": 8}
for name in ("scorecard", "xgboost", "lightgbm", "catboost", "soft voting", "isotonic", "poisson"):
    model, target, output = zoo.SAMPLED[name]
    model, rows = zoo.fitted(model, target), zoo.ROWS[:60]
    for fill in ("interventional", {"kind": "conditional", "estimator": "forest"}):
        shapjobs.explain(model, rows[:3], fill, background=rows, output=output, method=method)
print(len(kernels) > 30, sorted(each.__name__ for each in kernels if not 0 < before[each] == len(each.signatures)))
"""


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_image_holds_every_kernel(daily):
    """In each form too: a kernel is compiled anew for every type and order of its arrays."""
    line = [sys.executable, "-c", AFTER_THE_IMAGES_SCRIPT, daily.set(monitor={"segments": ["city"]}).job]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout == "True []\n", done.stderr
