"""The next generation of a day whose rows have all left the input. It needs no model."""

import datetime as dt
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.errors import RunFailed
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Counts, Manifest, Tables, new_run_id
from shapjobs.output.store.staging import Staging
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.registry import ROW_TABLES
from shapjobs.output.tables.runs import without_rows
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.listing import Files


def emptied(store: Store, old: Manifest, files_now: Files) -> Manifest:
    """Each table keeps its columns, so that a reader finds the same on every day."""
    now = dt.datetime.now(dt.UTC)
    day, staging = Day(store, old), Staging.after(store, old)
    run_id = new_run_id(now)
    tables: Tables = {}
    for name, files in old.tables.items():
        with suppress(RunFailed):  # a table that is damaged goes altogether
            tables[name] = []
            for file in files[:1] if name in ROW_TABLES else files:  # up to format 4, one for each model
                if name == "runs":
                    rows = without_rows(day.read(name, file), run_id, now)
                else:
                    rows = day.read(name, file, _no_rows)
                tables[name].append(staging.write(name, [rows]))
    return old.successor(
        staging.folder.name,
        tables={name: files for name, files in tables.items() if files},
        run_id=run_id,
        counts=Counts(),
        work_seconds=0,
        alerts={},
        input_changes={},
        input_id=input_id(files_now),
        input_digest=None,
    )


def _no_rows(file: pq.ParquetFile) -> pa.Table:
    return file.schema_arrow.empty_table()
