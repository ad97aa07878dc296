"""An Iceberg catalog in a folder."""

import pyiceberg.catalog
from pyiceberg.utils.config import Config

from tests.sources.lake import arrow

TABLE = {"catalog": "lake", "table": "risk.scores"}


def make_catalog(folder, monkeypatch, **settings):
    """As a user sets it up: in pyiceberg's own variables, which it reads when it is imported."""
    for name, value in (
        {"URI": f"sqlite:///{folder}/catalog.db", "WAREHOUSE": f"file://{folder}/lake"} | settings
    ).items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name}", value)
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())
    catalog = pyiceberg.catalog.load_catalog("lake")
    catalog.create_namespace("risk")
    return catalog


def create(catalog, rows):
    return catalog.create_table("risk.scores", arrow(rows).schema)
