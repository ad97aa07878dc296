"""`diff` where rows have model versions, recurring keys or oddly spelt segments."""

import numpy as np
import pytest

import shapjobs
from tests.pipeline.record import Ledger, date_of


@pytest.fixture
def stores(tmp_path):
    ledger = Ledger(tmp_path)
    (tmp_path / "big.py").write_text("def predict(rows):\n    return 1000 + 100 * rows['x']\n")
    (tmp_path / "small.py").write_text("def predict(rows):\n    return 10 + 2 * rows['x']\n")
    ledger.settings["model"] |= {"path": "{version}.py", "version_column": "store"}
    ledger.settings["monitor"] = {"segments": ["store"]}
    for day, x, names in ((1, 0.0, "big big small small"), (2, 1.0, "big big small small"), (3, 1.0, "small small")):
        ledger.deliver_columns(day, id=np.arange(len(names.split())) + 10 * day, x=x, store=names.split())
    ledger.run()
    return ledger


def parts(found):
    return {each.feature: each.value for each in found.features}


def test_each_version_is_compared_with_itself(stores):
    for segment, effect in ((None, 51), ("store=big", 100), ("store=small", 2)):
        found = shapjobs.diff(stores.job, date_of(1), date_of(2), segment=segment)
        assert (parts(found), found.model_change, found.notes) == ({"x": effect, "store": 0}, 0, [])


def test_another_mix_of_versions_shows_under_their_column(stores):
    found = shapjobs.diff(stores.job, date_of(2), date_of(3))
    assert (parts(found), found.has_model_change) == ({"x": 2 - 51, "store": 10 - 505}, False)
    assert "Only one side has rows of the model version(s) 'big'" in found.notes[0]


def test_only_the_version_that_was_retrained_is_explained_again(stores):
    (stores.folder / "small.py").write_text("def predict(rows):\n    return 10 + 4 * rows['x']\n")
    stores.deliver_columns(4, id=range(4), x=1.0, store=["big", "big", "small", "small"])
    stores.run()
    found = shapjobs.diff(stores.job, date_of(2), date_of(4))
    assert (parts(found), found.model_change) == ({"x": 0, "store": 0}, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("days", "lasting"), [(9, 1), (9, 0), (40, 0.5)])
def test_intervals_take_each_key_as_one_draw(tmp_path, days, lasting):
    """A share `lasting` of the variance is each customer's own, and the rest is new every day."""
    ledger, random = Ledger(tmp_path), np.random.default_rng(0)
    ledger.settings["monitor"] = {"segments": ["channel"]}
    x = lasting**0.5 * random.normal(size=400) + (1 - lasting) ** 0.5 * random.normal(size=(days, 400))
    for day in range(days):
        ledger.deliver_columns(day + 1, id=range(400), x=x[day], channel=["web", "shop"] * 200)
    ledger.run()
    found = shapjobs.diff(ledger.job, segment="channel=web", against="channel=shop")
    means = x.mean(axis=0)
    expected = np.sqrt((means[::2].var(ddof=1) + means[1::2].var(ddof=1)) / 200)
    assert [found.std_error, found.features[0].std_error] == pytest.approx([expected] * 2, rel=0.07)
    assert any("Keys recur" in note for note in found.notes) == bool(lasting)


def test_a_segment_is_taken_as_it_is_typed_or_without_its_outer_spaces(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.settings["monitor"] = {"segments": ["channel"]}
    ledger.deliver_columns(1, id=range(9), x=1.0, channel=["web "] * 2 + ["web"] * 3 + [" shop "] * 4)
    ledger.run()
    typed = ["channel=web ", "channel=web", "channel=shop", "channel = shop "]
    assert [shapjobs.diff(ledger.job, segment=each).a.rows for each in typed] == [2, 3, 4, 4]
    with pytest.raises(shapjobs.JobRefused, match="may share rows"):
        shapjobs.diff(ledger.job, segment="channel=shop", against="channel= shop ")
