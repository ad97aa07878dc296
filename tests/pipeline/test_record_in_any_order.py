"""Whatever happens to a job, and in whatever order, it publishes what a plain model says."""

import pytest

from shapjobs.storage.locate import locate
from tests.pipeline.lives import LIVES, Life, live


@pytest.mark.long
@pytest.mark.slow
def test_on_a_disk(tmp_path_factory):
    live(lambda: Life(tmp_path_factory.mktemp("job"), locate(tmp_path_factory.mktemp("storage"))), LIVES, 25)
