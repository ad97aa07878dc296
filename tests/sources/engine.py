"""Run Spark SQL on Sail, whose Delta and Iceberg writers share no code with the libraries that we read with.

A script: the statements come on standard input, as a JSON list.
"""

import json
import sys

from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

server = SparkConnectServer("127.0.0.1", 0)
server.start()
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
spark.conf.set("spark.sql.session.timeZone", "UTC")
for statement in json.load(sys.stdin):
    spark.sql(statement).collect()
spark.stop()
server.stop()
