# Needs coiled, and `coiled login`.
name: late-arrivals
input: {path: s3://my-bucket/flights, keys: [flight_id], date_column: date, retention_days: forever}
model: {path: s3://my-bucket/model.json}
fill: {kind: interventional, background: {path: s3://my-bucket/background.parquet}}
output: {path: s3://my-bucket/explained}
schedule: {cron: "0 2 * * *", timezone: America/New_York, lag_days: 1}
cluster:
  class: coiled.Cluster
  adapt: {minimum: 2, maximum: 100}
  options:
    container: ${SHAPJOBS_IMAGE}
    region: us-east-1    # the bucket's
    n_workers: 2
    allow_ingress_from: me    # the default is any address
    allow_spark: false
    idle_timeout: 10 minutes    # ends the cluster if the driver is killed
