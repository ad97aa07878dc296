"""Past a limit the refusal is quick, in a process with little memory and time."""

import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.jobs import command

pytestmark = pytest.mark.slow


def summing(project, features, rows=2, outputs=1):
    names = [f"x{i}" for i in range(features)]
    (project.folder / "sum.py").write_text(
        f"def predict(rows):\n    return rows.sum(axis=1).values[:, None] * ([1] * {outputs})"
    )
    pq.write_table(
        pa.table(dict.fromkeys(["id", *names], pa.array(np.zeros(rows, np.int8)))), project.folder / "wide.parquet"
    )
    project.settings["model"] = {"path": "sum.py", "format": "python", "features": names}
    return project.set(input={"path": "wide.parquet"}, fill={"background": "wide.parquet"})


def conditional(estimator, features, rows):
    return lambda p: summing(p, features, rows).set(fill={"kind": "conditional", "estimator": estimator})


def text(content):
    return lambda project: content


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12))
LIMITS = {
    "20,000 features": lambda p: summing(p, 20_001),
    "at most 20 features": lambda p: summing(p, 21).set(method={"kind": "exact"}),
    "at most 20,000": lambda p: summing(p, 201).set(interactions={"top": 1}),
    "less than or equal to 10000000": lambda p: p.set(method={"samples": 10**7 + 1}),
    "at most 2,500,000 rows": lambda p: summing(p, 100, 2_500_001),
    "100,000 rows and 500 features": conditional("forest", 2, 100_001),
    "1,000,000 rows and 500 features": conditional("gaussian", 501, 600),
    "1,000,000 rows and 62 features": conditional("matching", 2, 1_000_001),
    "1,000,000 bytes": text("# " + "x" * 10**7),
    "20 levels": text("a: " + "[" * 200_000),
    "200,000 values": text(BOMB),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.parametrize("message", LIMITS)
def test_past_a_limit(project, message):
    made, job = LIMITS[message](project), project.job
    if isinstance(made, str):
        job.write_text(made)
    done = command("run", job, preexec_fn=cap)
    assert done.returncode == 2, done.stderr
    assert message in done.stderr, done.stderr
    assert not project.output.exists()
