"""Only what depends on a change is redone."""

import pytest

from shapjobs import JobRefused, RunFailed
from shapjobs.config.job import Job
from shapjobs.config.load import load_job
from shapjobs.config.settings import Settings
from shapjobs.explainer.explainer import Explainer
from tests.examples import booster
from tests.jobs import states
from tests.models.functions import TANGLED, with_function

DAYS = {"date": "2024-03-01", "to": "2024-03-03"}


def files_of(project, table):
    return {path: digest for path, digest in project.published().items() if table in path.parts}


def change_and_backfill(daily, monkeypatch, change):
    """Returns the tables that were redone, once they are seen to be those of a fresh run."""
    daily.run()
    tables = ("explanations", "rejected", "summary", "drift", "reasons", "runs")
    before = {table: files_of(daily, table) for table in tables}
    change()
    with monkeypatch.context() as patch:
        patch.delattr(Explainer, "explain")
        assert states(daily.run()) == ["kept"] * 3
        assert states(daily.run(**DAYS)) == ["refreshed"] * 3
        assert states(daily.run(**DAYS)) == ["unchanged"] * 3
    redone = [table for table in tables if files_of(daily, table) != before[table]]
    rebuilt = {table: daily.read(table=table) for table in redone if len(files_of(daily, table)) > 1}
    daily.set(output={"path": "fresh"}).run()
    assert rebuilt == {table: daily.read(table=table) for table in rebuilt}
    return redone


@pytest.mark.parametrize(
    ("sections", "redone"),
    [
        ({"monitor": {"alerts": {"mode": "thresholds", "psi": 0.01, "beyond_usual": 0}}}, ["drift"]),
        ({"monitor": {"baseline": {"days": 1}}}, ["drift"]),
        ({"reasons": {"top": 3, "adverse": "lower"}}, ["reasons"]),
        (
            {"reasons": {"adverse": "higher", "top": 1}, "monitor": {"alerts": {"ignore": ["income"]}}},
            ["drift", "reasons"],
        ),
    ],
)
@pytest.mark.slow
def test_monitoring_and_reasons_are_redone_without_solving(daily, monkeypatch, cli, sections, redone):
    daily.deliver("2024-03-03", daily.rows[400:].assign(income=0.3))
    daily.set(reasons={"adverse": "higher", "top": 2}, cluster={"shard_rows": 90})
    assert change_and_backfill(daily, monkeypatch, lambda: daily.set(**sections)) == redone
    assert cli("verify", daily.set(output={"path": "out"}).job)[0] == 0


@pytest.mark.parametrize("layout", ["nested", "wide"])
@pytest.mark.slow
def test_reasons_for_sampled_values_are_added_later(daily, monkeypatch, layout):
    with_function(daily, TANGLED).set(method={"kind": "sampled", "samples": 8}, output={"layout": layout})
    assert change_and_backfill(
        daily,
        monkeypatch,
        lambda: daily.set(
            reasons={
                "adverse": "higher",
            }
        ),
    ) == ["reasons"]
    assert any(daily.read(table="reasons")["close_call"].to_pylist())


@pytest.mark.slow
def test_reasons_for_another_class_of_rows_without_keys(daily, monkeypatch):
    rows = daily.rows.drop(columns="id")
    booster(rows, rows["visits"] % 3, objective="multi:softprob", num_class=3).save_model(daily.folder / "model.json")
    daily.set(reasons={"adverse": "higher", "output": "0"}, input={"keys": []})
    assert change_and_backfill(daily, monkeypatch, lambda: daily.set(reasons={"adverse": "higher", "output": "2"})) == [
        "reasons"
    ]


@pytest.mark.slow
def test_reasons_are_dropped(daily, monkeypatch):
    daily.set(
        reasons={
            "adverse": "higher",
        }
    )
    assert change_and_backfill(daily, monkeypatch, lambda: daily.settings.pop("reasons")) == ["reasons"]
    assert not list((daily.folder / "out/reasons").glob("*/*"))


@pytest.mark.parametrize(
    "sections", [{"monitor": {"segments": ["city"]}}, {"method": {"seed": 1}}, {"interactions": {"top": 1}}]
)
def test_any_other_change_explains_the_rows_again(project, sections):
    project.run()
    assert states(project.set(reasons={"adverse": "higher", "top": 1}, **sections).run()) == ["published"]


@pytest.mark.slow
def test_new_reasons_with_new_input_explain_the_rows_again(daily):
    daily.run()
    daily.deliver("2024-03-01", daily.rows[:9])
    assert states(daily.set(reasons={"adverse": "higher", "top": 1}).run(**DAYS)) == [
        "published",
        "refreshed",
        "refreshed",
    ]


def test_a_rebuild_beside_a_refused_day_counts_as_work(daily):
    daily.run()
    daily.deliver("2024-03-02", daily.rows.drop(columns="id"))
    with pytest.raises(RunFailed, match="0 were published, and 2 refreshed"):
        daily.set(reasons={"adverse": "higher", "top": 1}).run(**DAYS)


def test_new_reasons_do_not_repeat_an_alert(daily):
    daily.deliver("2024-03-03", daily.rows[400:].assign(income=0.3))
    assert daily.run().drifted
    assert not daily.set(reasons={"adverse": "higher", "top": 1}).run(**DAYS).drifted


def test_interactions_do_not_reset_drift(daily):
    daily.run(date="2024-03-01")
    daily.set(interactions={"top": 1}).run(date="2024-03-02")
    del daily.settings["interactions"]
    daily.run(date="2024-03-03")
    drift = daily.read(table="drift").to_pandas()
    assert drift.groupby("date")["baseline_days"].max().tolist() == [0, 1, 2]


def test_a_new_key_of_the_job_changes_nothing_that_is_stored(project):
    class Later(Job):
        novelty: int = 0

    job = load_job(project.set(fill={"kind": "reference", "reference": {"a": float("nan")}, "background": None}).job)
    stored = job.to_stored()
    assert str(Later(**dict(job)).to_stored()) == str(stored) == str(Settings.from_stored(stored).to_stored())
    assert str(project.folder) not in str(stored)


def test_other_rounds_of_the_same_file_are_another_game(daily):
    daily.run(date="2024-03-01")
    assert "had another model" in daily.set(model={"iterations": 2}).run(date="2024-03-02").days[0].drift_note


def test_how_a_result_is_reached_is_not_a_change(project):
    project.run()
    assert states(project.set(method={"memory_mb": 7}, cluster={"shard_rows": 9}).run()) == ["unchanged"]


@pytest.mark.slow
def test_a_file_outside_the_models_folder_is_noticed_by_its_answers(daily, tmp_path_factory):
    (weight := tmp_path_factory.mktemp("elsewhere") / "weight").write_text("2")
    with_function(daily, f"float(pathlib.Path({str(weight)!r}).read_text()) * rows.income").run()
    weight.write_text("3")
    assert daily.run().days[0].reason.startswith("the model changed")
    daily.deliver("2024-03-01", daily.rows[:9])
    with pytest.raises(RunFailed, match="no longer answers as it did"):
        daily.run()
    daily.deliver("2024-03-04", daily.rows[:9])
    with pytest.raises(JobRefused, match="those of 2024-03-03, but it answers differently"):
        daily.run(date="2024-03-04")


def test_a_damaged_frozen_model_is_not_used(daily):
    daily.run()
    frozen = daily.output / "state/objects" / daily.read()["model_id"][0].as_py()
    frozen.write_bytes(frozen.read_bytes() + b" ")
    daily.deliver("2024-03-01", daily.rows[:9])
    with pytest.raises(RunFailed, match="frozen model or background is lost or damaged"):
        daily.set(method={"seed": 1}).run()


def test_reasons_are_rebuilt_from_a_day_that_is_not_yet_installed(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shapjobs.output.store.commit.settle", lambda *_, **__: None)
        project.run()
    assert states(project.set(reasons={"adverse": "higher", "top": 1}).run()) == ["refreshed"]
    assert project.ids() == list(range(600)) and len(project.read(table="reasons"))
