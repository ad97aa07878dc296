import json
import os
import pty
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import shapjobs
from shapjobs.demo.build import build_demo
from tests.jobs import command, use_scripted_model, values_of


@pytest.mark.slow
def test_run_logs_plain_lines_and_ends_with_a_summary(project):
    done = command("run", project.job)
    assert done.returncode == 0, done.stderr
    assert re.search(r"0 of 600 rows\n.*600 of 600 rows; publishing\n", done.stderr, re.S)
    assert "\x1b" not in done.stderr
    for text in ("600 explained", "interventional", "top features", str(project.output)):
        assert text in done.stdout


@pytest.mark.slow
def test_a_terminal_gets_a_bar(project):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "shapjobs", "run", project.job]
    running = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how a terminal ends. It must be read meanwhile, or a slow run fills it and waits
        while part := os.read(ours, 4096):
            shown += part
    assert running.wait() == 0 and b"publishing" in shown
    assert "━" in shown.decode(errors="ignore")


@pytest.mark.slow
def test_plan_writes_nothing(project, cli):
    status, out, _ = cli("plan", project.set(cluster={"shard_rows": 100}).job, "--json")
    assert status == 0
    assert {"fill": "interventional", "method": "tree", "rows": 600, "shards": 6}.items() <= json.loads(out).items()
    assert "core-hours" in cli("plan", project.job)[1]
    assert not project.output.exists()


@pytest.mark.cluster
def test_init_leaves_the_fill_to_the_user(project, cli, monkeypatch):
    monkeypatch.chdir(project.folder)
    assert "choose a fill" in cli("init", "new.yaml", "--model", "model.json", "--data", "rows")[1]
    assert cli("plan", "new.yaml")[0] == 2
    text = (project.folder / "new.yaml").read_text()
    (project.folder / "new.yaml").write_text(
        text.replace("# fill: {kind: interventional", "fill: {kind: interventional")
    )
    assert json.loads(cli("run", "new.yaml", "--json")[1])["rows_explained"] == 600
    assert "already exists" in cli("init", "new.yaml", "--model", "model.json", "--data", "rows")[2]


def second_file(change):
    return lambda project: change(project.rows).to_parquet(project.folder / "rows" / "z.parquet")


def truncate(name, keep):
    return lambda project: (project.folder / name).write_bytes((project.folder / name).read_bytes()[:keep])


REFUSALS = {
    r"z\.parquet: has no column 'debt'.*Did you mean 'Debt'": second_file(lambda r: r.rename(columns={"debt": "Debt"})),
    r"'debt' is double in .*part\.parquet but .*string in .*z\.parquet": second_file(lambda r: r.assign(debt="none")),
    r"part\.parquet: column 'debt' holds string": lambda p: p.rows.assign(debt="1").to_parquet(
        p.folder / "rows/part.parquet"
    ),
    r"part\.parquet: column 'city' holds int64": lambda p: p.rows.assign(city=1).to_parquet(
        p.folder / "rows/part.parquet"
    ),
    r"part\.parquet: this file is truncated": truncate("rows/part.parquet", 3000),
    r"background\.parquet: this file is truncated": truncate("background.parquet", 0),
    r"model\.json: cannot be read as a model": truncate("model.json", 3000),
    r"model\.json: .*empty": truncate("model.json", 0),
    r"absent\.json: cannot read the model": lambda p: p.set(model={"path": "absent.json"}),
    r"absent: there is no Parquet file": lambda p: p.set(input={"path": "absent"}),
    r"job\.yaml: input\.kees: unknown key. Did you mean 'keys'": lambda p: p.set(input={"kees": ["id"]}),
    r"(?s)fill: is missing.*background rows.*one row.*training data": lambda p: p.settings.pop("fill"),
    r"columns 'Fill' and 'fill'": lambda p: p.set(input={"keep": {"city": "Fill"}}),
    r"'high' is not a value for column 'visits'": lambda p: p.set(input={"filters": [["visits", ">", "high"]]}),
    r"has no column '\\x1b\[2J'": lambda p: p.set(input={"keep": ["\x1b[2J"]}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_before_any_work(project, cli, message):
    project.run()
    before = project.published(), sorted(project.output.rglob("*"))
    REFUSALS[message](project)
    status, out, err = cli("run", project.job)
    assert (status, out) == (2, "")
    assert re.search(message, err), err
    assert (project.published(), sorted(project.output.rglob("*"))) == before


@pytest.mark.slow
def test_output_survives_an_ascii_locale(project):
    done = command("plan", use_scripted_model(project).job, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert "\\xb5s a row" in done.stdout


def test_help_imports_nothing_heavy():
    script = "import sys, shapjobs.cli; print({'numpy', 'pyarrow', 'pydantic'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "set()\n"
    )
    assert command("--help").returncode == 0


@pytest.mark.cluster
@pytest.mark.services
def test_the_demo_goes_through_prefect(tmp_path):
    for day in (build_demo(tmp_path / "demo").parent / "flights").glob("date=*"):
        if not day.name.startswith("date=2013-01"):
            shutil.rmtree(day)
    done = command("demo", tmp_path / "demo", "--prefect", env=os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")})
    assert done.returncode == 0, done.stderr
    table = shapjobs.read(tmp_path / "demo" / "explained")
    assert values_of(table).shape == (26_398, 28)
    assert np.abs(table["base_value"].to_numpy() + values_of(table).sum(axis=1) - table["prediction"]).max() < 2e-5
    assert done.stdout.endswith(f"Report: {tmp_path}/demo/explained/report.html\n")
    assert (tmp_path / "demo/explained/report.html").stat().st_size < 8e6
    with sqlite3.connect(tmp_path / "prefect" / "prefect.db") as database:
        assert database.execute("select state_type from flow_run").fetchall() == [("COMPLETED",)]
