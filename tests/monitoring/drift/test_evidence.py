import numpy as np
import pytest

from shapjobs.monitoring.drift.inputs import what_happened

USUAL = {"rows": [100, 300], "null_rate": [0.02, 0.1], "constant": [0, 0], "input_mean": [1000.0, 1000.4]}


@pytest.mark.parametrize(
    ("today", "said"),
    [
        ({"null_rate": 0.42}, "nulls went from 8% to 42%"),
        ({"null_rate": 0.09}, None),
        ({"constant": 1, "input_mean": -999}, "all rows have the value -999"),
        ({"constant": 1, "input_mean": np.nan}, "all rows have one value"),
        ({"input_mean": 1000.6}, "its mean went from 1,000.3 to 1,000.6"),
        ({"input_mean": 5000, "rows": 3}, None),
    ],
)
def test_what_happened(today, said):
    ordinary = {"rows": 200, "null_rate": 0.05, "constant": 0, "input_mean": 1000.2}
    assert what_happened(ordinary | today, {name: np.array(values, float) for name, values in USUAL.items()}) == said
