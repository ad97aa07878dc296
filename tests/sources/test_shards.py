from hypothesis import given
from hypothesis import strategies as st

from shapjobs.sources.dataset import InputFile
from shapjobs.sources.shards import cut_evenly, cut_shards


@given(st.lists(st.lists(st.integers(0, 300), max_size=4), max_size=8), st.integers(1, 400))
def test_shards_hold_every_row_once_in_order(row_groups, size):
    files = [InputFile("", 0, "", tuple(groups)) for groups in row_groups]
    shards = [[(p.file, row) for p in shard for row in range(p.start, p.stop)] for shard in cut_shards(files, size)]
    assert [row for shard in shards for row in shard] == [(i, r) for i, f in enumerate(files) for r in range(f.rows)]
    assert all(0 < len(shard) <= size for shard in shards)
    assert len(shards) <= 2 * sum(file.rows for file in files) / size + 1


@given(st.lists(st.lists(st.integers(0, 300), max_size=4), max_size=5), st.integers(1, 40))
def test_even_shards_hold_every_row_once_and_are_no_more_than_asked_for(files, count):
    shards = cut_evenly([InputFile("", 0, "", tuple(groups)) for groups in files], count)
    rows = [[(piece.file, row) for piece in shard for row in range(piece.start, piece.stop)] for shard in shards]
    everything = [(number, row) for number, groups in enumerate(files) for row in range(sum(groups))]
    assert [row for shard in rows for row in shard] == everything
    assert len(shards) == min(count, len(everything))
    assert all(0 < len(shard) <= 1.2 * len(everything) / count + 1 for shard in rows)


def test_even_shards_count_only_the_rows_of_their_day():
    sparse = InputFile("", 0, "", (1000, 100), spans=((0, 1000, 100), (1000, 1100, 100)))
    cuts = [(piece.start, piece.stop) for shard in cut_evenly([sparse], 4) for piece in shard]
    assert cuts == [(0, 500), (500, 1000), (1000, 1050), (1050, 1100)]
