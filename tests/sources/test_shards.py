from hypothesis import given
from hypothesis import strategies as st

from shapjobs.sources.dataset import InputFile
from shapjobs.sources.shards import cut_shards


@given(st.lists(st.lists(st.integers(0, 300), max_size=4), max_size=8), st.integers(1, 400))
def test_shards_hold_every_row_once_in_order(row_groups, size):
    files = [InputFile("", 0, "", tuple(groups)) for groups in row_groups]
    shards = [[(p.file, row) for p in shard for row in range(p.start, p.stop)] for shard in cut_shards(files, size)]
    assert [row for shard in shards for row in shard] == [(i, r) for i, f in enumerate(files) for r in range(f.rows)]
    assert all(0 < len(shard) <= size for shard in shards)
    assert len(shards) <= 2 * sum(file.rows for file in files) / size + 1
