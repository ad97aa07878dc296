"""The wheel has every package. They are listed by name, since one of them lies outside the others' folder."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("shapjobs/**/*.py")}
    assert set(listed) == folders | {"shapjobs.flows"}
