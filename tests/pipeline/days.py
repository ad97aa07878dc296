"""Changes to the daily project."""

from tests.examples import booster

FIRST, SECOND = "2024-03-01", "2024-03-02"


def retrain(project):
    rows = project.rows.drop(columns="id")
    booster(rows, rows["noise"]).save_model(project.folder / "model.json")
