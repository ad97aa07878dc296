"""`map_batches` on a real local Spark."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.servers import TOOLS, program

pytestmark = [pytest.mark.cluster, pytest.mark.services]


def test_map_in_arrow_gives_the_nights_tables(project):
    program("java", "a Java 17 runtime")
    spark = Path(program(str(TOOLS / "spark/pyspark/bin/spark-submit"), "`make tools`")).parents[2]
    project.set(reasons={"adverse": "higher", "when": {"above": 0}}).run()
    settings = {"PYTHONPATH": str(spark), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # it ends before optimising would pay
    line = [sys.executable, Path(__file__).with_name("on_spark.py"), project.job, "rows", "result"]
    done = subprocess.run(
        line, cwd=project.folder, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    for table, order in (("explanations", ["id"]), ("reasons", ["id", "rank"])):
        both = pq.read_table(project.folder / "result" / table), project.read(table=table)
        columns = [name for name in both[1].column_names if name != "run_id"]
        found, night = (each.select(columns).sort_by([(name, "ascending") for name in order]) for each in both)
        assert found.to_pylist() == night.to_pylist()
