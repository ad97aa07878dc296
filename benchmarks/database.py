"""Reading a day from PostgreSQL and loading its mirror, beside the driver alone.

DB=postgresql://... python benchmarks/database.py [ROWS]

It drops and fills the schemas bench and bench_mirror. The server should run on the same machine.
"""

import datetime as dt
import multiprocessing
import os
import resource
import shutil
import sys
import time

from common import WORK, print_header, print_row, print_setup  # isort: skip

import pyarrow as pa
from adbc_driver_postgresql import dbapi

import shapjobs
from shapjobs.config.load import load_job
from shapjobs.output.store.layout import Store
from shapjobs.pipeline.output import mirror_of
from shapjobs.sources.input import open_input
from shapjobs.storage.locate import locate

FOLDER = WORK / "database"
FEATURES = [f"x{i}" for i in range(10)]
COLUMNS = ["id", *FEATURES]
DAY = dt.date(2024, 3, 1)
JOB = {
    "name": "database",
    "input": {"sql": {"uri": os.environ["DB"], "table": "bench.scores"}, "keys": ["id"], "date_from": "at"},
    "model": {"path": str(FOLDER / "model.joblib"), "format": "sklearn"},
    "fill": {"kind": "reference", "reference": "zeros"},
    "output": {"path": str(FOLDER / "explained")},
}
MIRROR = {"format": "sql", "uri": os.environ["DB"], "schema": "bench_mirror"}


def sql(*statements):
    with dbapi.connect(os.environ["DB"], autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.executescript(statement)


def prepare(rows):
    import joblib
    import numpy as np
    import pandas as pd
    from sklearn.linear_model import LinearRegression

    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    joblib.dump(LinearRegression().fit(pd.DataFrame(np.eye(10), columns=FEATURES), range(10)), JOB["model"]["path"])
    sql(
        "DROP SCHEMA IF EXISTS bench, bench_mirror CASCADE",
        "CREATE SCHEMA bench",
        f"CREATE TABLE bench.scores AS SELECT id, timestamptz '{DAY} 00:00Z' + random() * interval '23 h' AS at, "
        f"{', '.join(f'random() AS {name}' for name in FEATURES)} FROM generate_series(1, {rows}) AS id",
        "CREATE INDEX ON bench.scores (at)",
        "VACUUM ANALYZE bench.scores",
    )


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def bare_fetch():
    with dbapi.connect(os.environ["DB"]) as connection, connection.cursor() as cursor:
        day = f"at >= '{DAY} 00:00Z' AND at < '{DAY + dt.timedelta(1)} 00:00Z'"
        cursor.execute(f"SELECT {', '.join(COLUMNS)} FROM bench.scores WHERE {day}")
        for _ in cursor.fetch_record_batch():
            pass


def our_read():
    """The seconds to find the day and its checksum, as a night does, and then to stage it."""
    rows = open_input(load_job(JOB).input)
    finding = timed(lambda: (rows.watch(COLUMNS), rows.look_at(DAY, DAY), rows.all_days))
    staging = timed(lambda: rows.source.stage(str(DAY), COLUMNS, locate(str(FOLDER / "staged"))))
    rows.source.release()
    return finding, staging


def our_load():
    sql("DROP SCHEMA IF EXISTS bench_mirror CASCADE", "CHECKPOINT")
    mirror = mirror_of(load_job(JOB | {"output": JOB["output"] | {"mirror": MIRROR}}))
    return timed(lambda: mirror.catch_up(Store(locate(JOB["output"]["path"]))))


def bare_load():
    """The same rows, flat and in memory already: into the mirror's own tables with their index, and into bare ones."""
    with dbapi.connect(os.environ["DB"]) as connection, connection.cursor() as cursor:
        tables: dict[str, pa.Table] = {}
        for name in ("explanations", "attributions"):
            cursor.execute(f"SELECT * FROM bench_mirror.{name}")
            tables[name] = cursor.fetch_arrow_table()
        connection.commit()

        def load(schema):
            for name, rows in tables.items():
                cursor.adbc_ingest(name, rows, "create_append", db_schema_name=schema)
            connection.commit()

        sql("TRUNCATE bench_mirror.explanations, bench_mirror.attributions", "CHECKPOINT")
        indexed = timed(lambda: load("bench_mirror"))
        sql("DROP SCHEMA bench_mirror CASCADE", "CHECKPOINT")
        return indexed, timed(lambda: load("bench"))


def night():
    """The driver's peak memory in MB, in a process of its own. The workers are others."""
    shapjobs.run(JOB | {"output": JOB["output"] | {"mirror": MIRROR}}, date=DAY)
    print_row(
        "a whole night: the driver's peak, MB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, "", ""
    )


if __name__ == "__main__":
    print_setup("adbc_driver_postgresql")
    count = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
    prepare(count)
    print_header(f"{count:,} rows, 10 features", "shapjobs, s", "the driver alone, s", "ratio")
    bare, (finding, staging) = min(timed(bare_fetch) for _ in range(2)), min(our_read() for _ in range(2))
    print_row("staging the day", f"{staging:.2f}", f"{bare:.2f}", f"{staging / bare:.2f}")
    print_row(
        "with its counts and checksum", f"{finding + staging:.2f}", f"{bare:.2f}", f"{(finding + staging) / bare:.2f}"
    )
    process = multiprocessing.get_context("spawn").Process(target=night)
    process.start()
    process.join()
    if count <= 2_000_000:  # the bare load holds all the rows in memory
        ours, (indexed, bare) = our_load(), bare_load()
        print_row("loading the mirror", f"{ours:.1f}", f"{bare:.1f}", f"{ours / bare:.2f}")
        print_row(
            "the same, where both fill the index on the day", f"{ours:.1f}", f"{indexed:.1f}", f"{ours / indexed:.2f}"
        )
    sql("DROP SCHEMA IF EXISTS bench, bench_mirror CASCADE")
