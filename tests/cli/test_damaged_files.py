"""A damaged file gives a message: never a traceback, a hang or a crash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models import catboost_models, lightgbm_models

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", 60))


def survives(path, *command, noticed, rounds=ROUNDS):
    """`noticed` is the least share of the copies that must give a message. The others are still valid files."""
    line = [sys.executable, Path(__file__).with_name("damage.py"), path, rounds, noticed, *command]
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-30:] + done.stderr[-3000:]


def test_a_job_file(daily):
    daily.set(
        input={"filters": [["visits", "in", [1, 2]]], "keep": {"city": "town"}, "bad_rows": {"max_fraction": 0.1}},
        monitor={"baseline": {"from": "2024-03-01", "to": "2024-03-02"}, "segments": ["city"]},
        players={"groups": {"g": ["debt", "income"]}},
        reasons={"adverse": "higher", "top": 2},
        schedule={"cron": "0 2 * * *", "timezone": "Europe/Oslo", "lookback_days": 3},
    )
    survives(daily.job, "status", daily.job, noticed=0.6)


@pytest.mark.parametrize("name", ["xgboost.json", "xgboost.ubj", "lightgbm.txt", "catboost.json", "catboost.cbm"])
@pytest.mark.long
def test_a_model(project, name):
    path, rows = project.folder / name, project.rows
    if name.startswith("catboost"):
        catboost_models.train().save_model(path, format=path.suffix[1:])
        rows = catboost_models.ROWS.assign(id=0)
    else:
        (project.model[:2] if name.startswith("xgboost") else lightgbm_models.train()).save_model(path)
    rows[:50].to_parquet(project.folder / "rows" / "part.parquet")
    project.settings["fill"] = {"kind": "path_dependent"}
    # Most of CatBoost's file is notes on its training. So less of its damage matters.
    share = 0.1 if name.startswith("catboost") else 0.3
    survives(path, "plan", project.set(model={"path": name}).job, noticed=share, rounds=ROUNDS // 4)


@pytest.mark.parametrize("command", [["verify"], ["status"], ["show", "7"]])
def test_a_manifest(daily, command):
    daily.set(reasons={"adverse": "higher", "top": 1}).run()
    manifest = daily.output / "state/manifests/date=2024-03-01/000001.json"
    survives(manifest, command[0], daily.job, *command[1:], noticed=0.9)
