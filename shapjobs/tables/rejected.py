"""`rejected`: the rows that were rejected, and why."""

import pyarrow as pa

from shapjobs.tables.base import Batch, RowTable
from shapjobs.tables.columns import beside


class Rejected(RowTable):
    name = "rejected"

    def rows(self, batch: Batch) -> pa.Table:
        return beside(batch.rejected_keys, {"reason": pa.array(batch.rejections, pa.string())})
