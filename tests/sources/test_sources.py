"""What holds for any kind of input."""

import pyarrow as pa
import pyarrow.feather
import pytest
from numpy.testing import assert_array_equal

from shapjobs import JobRefused
from shapjobs.common.filters import apply_filters
from shapjobs.config.data import Background
from shapjobs.sources.background import read_background
from shapjobs.sources.base import Source
from shapjobs.sources.formats.parquet import ParquetSource


class Feather(Source):
    name, suffixes = "feather", (".feather",)

    def describe(self, name):
        table = pyarrow.feather.read_table(self.file(name).open())
        return table.schema, [len(table)]

    def decode(self, name, columns, start, stop, step):
        yield pyarrow.feather.read_table(self.file(name).open())[start:stop]


@pytest.fixture
def feathers(daily, monkeypatch):
    monkeypatch.setattr("shapjobs.sources.registry.SOURCES", [Feather, ParquetSource])
    (folder := daily.folder / "feathers/date=2024-03-01").mkdir(parents=True)
    daily.rows[:200].to_feather(folder / "rows.feather")
    return daily


def test_another_format_gives_the_values_of_parquet(feathers):
    feathers.run(date="2024-03-01")
    expected = feathers.values()
    feathers.set(input={"path": "feathers"}, output={"path": "other"}, cluster={"shard_rows": 70}).run()
    assert_array_equal(feathers.values(), expected)


def test_a_file_with_fewer_rows_than_it_says_is_damaged(feathers, monkeypatch):
    monkeypatch.setattr(Feather, "describe", lambda self, file, own=Feather.describe: (own(self, file)[0], [201]))
    with pytest.raises(JobRefused, match="another number of rows"):
        feathers.set(input={"path": "feathers"}).run()


@pytest.mark.parametrize(
    ("condition", "passed"),
    [
        (("x", "in", [1, 3]), [1, 3]),
        (("x", "not in", [1, 3]), [2, None]),
        (("x", "!=", 1), [2, 3]),
        (("x", "=", None), [None]),
        (("x", "<=", "2"), [1, 2]),
    ],
)
def test_filters(condition, passed):
    assert apply_filters(pa.table({"x": [1, 2, 3, None]}), [[condition]])["x"].to_pylist() == passed


def test_a_sample_of_the_background_is_drawn_from_all_of_it(project):
    ids = read_background(Background(path=str(project.folder / "rows"), rows=100), ["id"])["id"].to_numpy()
    assert len(set(ids)) == 100
    assert abs(ids.mean() - 300) < 60
