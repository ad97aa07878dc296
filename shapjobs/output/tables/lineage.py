"""Writes the table `lineage`: the snapshots and the registered model that a partition was explained from."""

from collections.abc import Iterator

import pyarrow as pa

from shapjobs.output.tables.base import FinishedRun, MergedTable


class Lineage(MergedTable):
    name = "lineage"

    def rows(self, total: pa.Table, run: FinishedRun) -> Iterator[pa.Table]:
        facts = {
            "input_snapshot": pa.array([run.work.input_snapshot], pa.string()),
            "background_snapshot": pa.array([run.recipe.background_snapshot], pa.string()),
            "model_uri": pa.array([run.recipe.model_uri], pa.string()),
            "minus_model_uri": pa.array([run.recipe.minus and run.recipe.minus.model_uri], pa.string()),
            "rows_without_day": pa.array([run.work.rows_without_day], pa.int64()),
        }
        if not all(fact.null_count for fact in facts.values()):
            yield pa.table({"run_id": [run.provenance.run_id], "model_id": [run.provenance.model_id], **facts})
