"""Trains the example's model again: `python -m shapjobs.demo.train`.

The model is shipped so that the demo needs no XGBoost, whose installation could overwrite the user's own.
"""

import lzma
from pathlib import Path

import xgboost

from shapjobs.demo.flights import FEATURES, load_flights

SETTINGS = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "seed": 0}

if __name__ == "__main__":
    flights = load_flights()
    booster = xgboost.train(SETTINGS, xgboost.DMatrix(flights[FEATURES], flights["late"], enable_categorical=True), 100)
    Path(__file__).with_name("model.json.xz").write_bytes(lzma.compress(booster.save_raw("json")))
