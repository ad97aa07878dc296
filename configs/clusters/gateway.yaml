# Needs dask-gateway, and a gateway whose clusters run the shapjobs image.
name: late-arrivals
input: {path: s3://my-bucket/flights, keys: [flight_id], date_column: date, retention_days: forever}
model: {path: s3://my-bucket/model.json}
fill: {kind: interventional, background: {path: s3://my-bucket/background.parquet}}
output: {path: s3://my-bucket/explained}
schedule: {cron: "0 2 * * *", timezone: America/New_York, lag_days: 1}
cluster:
  class: dask_gateway.GatewayCluster
  adapt: {minimum: 1, maximum: 50}
  options:
    address: ${GATEWAY_ADDRESS}
