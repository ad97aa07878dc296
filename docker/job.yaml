# The job that compose.yaml serves. load_demo.py puts its data in the bucket.
name: late-arrivals
input: {path: s3://shapjobs/flights, keys: [flight_id], date_column: date}
model: {path: s3://shapjobs/model.json}
fill: {kind: interventional, background: {path: s3://shapjobs/background.parquet}}
output:
  path: s3://shapjobs/explained
  mirror: {format: sql, uri: "${DB}", schema: explained}
cluster: {address: "${DASK_SCHEDULER}"}
schedule: {cron: "0 2 * * *", timezone: America/New_York}
