"""Writes the table `rejected`: the rows that were rejected, and why."""

from collections.abc import Sequence

import pyarrow as pa

from shapjobs.output.tables.base import Batch, RowTable
from shapjobs.output.tables.columns import append_columns


class Rejected(RowTable):
    name = "rejected"

    def rows(self, batch: Batch) -> pa.Table:
        return self.lines(batch.rejected_keys, batch.rejections)

    @staticmethod
    def lines(keys: pa.Table, reasons: Sequence[str]) -> pa.Table:
        return append_columns(keys, {"reason": pa.array(reasons, pa.string())})
