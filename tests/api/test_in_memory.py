import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import polars
import pyarrow as pa
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal

import shapjobs
from shapjobs import JobRefused, RunFailed
from shapjobs.models.formats.xgboost import XGBoostPredictor
from tests.examples import booster, margin_of, mixed_rows

ROWS, TARGET = mixed_rows()
MODEL = booster(ROWS, TARGET)


def test_there_is_no_default_fill():
    with pytest.raises(JobRefused, match=r"(?s)interventional.*reference.*path_dependent"):
        shapjobs.explain(MODEL, ROWS)


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, polars.from_pandas, lambda rows: rows.to_dict("list")])
def test_any_kind_of_frame(convert):
    rows = ROWS.dropna()
    expected = shapjobs.explain(MODEL, rows, "interventional", background=rows)
    assert_array_equal(
        shapjobs.explain(MODEL, convert(rows), "interventional", background=convert(rows)).values, expected.values
    )


def test_no_rows():
    assert shapjobs.explain(MODEL, ROWS.head(0), "path_dependent").values.shape == (0, 5)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_a_reference_from_the_background(statistic):
    rows = ROWS.drop(columns="city")
    model, fill = booster(rows, TARGET), {"kind": "reference", "reference": statistic, "background": rows}
    result = shapjobs.explain(model, rows.head(3), fill)
    assert_allclose(result.base_values, margin_of(model)(rows.agg([statistic]))[0])
    assert result.background_size == 1
    with pytest.raises(JobRefused, match="means nothing for 'city'"):
        shapjobs.explain(MODEL, ROWS, fill | {"background": ROWS})


def test_fill_id_follows_the_background_and_not_its_order():
    ids = [
        shapjobs.explain(MODEL, ROWS.head(1), "interventional", background=rows).fill_id
        for rows in (ROWS, ROWS[::-1], ROWS[1:], ROWS.assign(income=ROWS["income"][::-1].to_numpy()))
    ]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 3


@pytest.mark.parametrize("classes", [1, 3])
def test_shap_plots(classes):
    model = (
        booster(ROWS, np.digitize(TARGET, [0, 1]), objective="multi:softprob", num_class=3) if classes > 1 else MODEL
    )
    explanation = shapjobs.explain(model, ROWS.dropna(), "interventional", background=ROWS).to_shap()
    explanation = explanation[:, :, 1] if classes > 1 else explanation
    shap.plots.waterfall(explanation[0], show=False)
    labels = [label.get_text() for axes in plt.gcf().axes for label in axes.get_yticklabels()]
    assert f"{ROWS.dropna()['city'].iloc[0]} = city" in labels
    plt.close()
    assert {label.get_text() for label in shap.plots.beeswarm(explanation, show=False).get_yticklabels()} == set(ROWS)
    plt.close()


def test_a_misread_model_is_caught_by_the_library(monkeypatch):
    def shifted(self, *saved, read=XGBoostPredictor._read):
        forest = read(self, *saved)
        return dataclasses.replace(forest, value=forest.value * 1.001)

    monkeypatch.setattr(XGBoostPredictor, "_read", shifted)
    with pytest.raises(RunFailed, match="own library predicts"):
        shapjobs.explain(MODEL, ROWS, "path_dependent")


@pytest.mark.parametrize(
    "section", [{"rows": 25, "seed": 3}, {"filters": [["id", "<", 30]]}, {"rows": 9, "filters": [["income", ">", 0]]}]
)
def test_a_backgrounds_rows_and_filters_apply_to_a_frame_as_to_a_file(project, section):
    stored = {"path": str(project.folder / "rows"), **section}
    project.set(fill={"background": stored}).run()
    for given, frame in ((stored, project.rows), (section, project.rows), (section, pa.table(project.rows))):
        fill = {"kind": "interventional", "background": given}
        result = shapjobs.explain(project.model, project.rows, fill, background=frame)
        assert result.fill_id == project.read()["fill_id"][0].as_py()
        assert_allclose(result.values, project.values(), atol=1e-6)
