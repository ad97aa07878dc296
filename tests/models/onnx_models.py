"""Small models for the tests of onnx."""

import numpy as np
import skl2onnx
from sklearn import compose, ensemble, impute, pipeline, preprocessing

from tests.examples import mixed_rows

MIXED, TARGET = mixed_rows(300)


def typed_pipeline():
    rows = MIXED.assign(city=MIXED["city"].astype(object).fillna("none")).astype(
        dict.fromkeys(["income", "debt", "noise"], np.float32)
    )
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["city", "visits"]), (numbers, ["noise", "debt", "income"])
    )
    fitted = pipeline.make_pipeline(steps, ensemble.RandomForestRegressor(4, random_state=0)).fit(rows, TARGET)
    return skl2onnx.to_onnx(fitted, rows[:1]), rows
