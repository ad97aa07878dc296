"""Run by test_spark.py, with a whole Spark on its path: JOB ROWS RESULT."""

import sys
from functools import partial

from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

import shapjobs

job, rows, result = sys.argv[1:]
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
explainer = shapjobs.Explainer.from_job(job)
applications = spark.read.parquet(rows).repartition(3)
for table in ("explanations", "reasons"):
    schema = from_arrow_schema(explainer.schema(table))
    applications.mapInArrow(partial(explainer.map_batches, table=table), schema).write.parquet(f"{result}/{table}")
spark.stop()
