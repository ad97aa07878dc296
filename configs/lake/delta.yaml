# Delta in and Delta out, each row by the registered version that scored it. Run build.py first.
name: delta
input:
  path: ../../demo/lake/flights
  keys: [flight_id]
  date_column: date
  date_from: scored_at
  retention_days: forever
  timezone: America/New_York
model:
  path: models:/late-arrivals/{version}
  format: mlflow
  version_column: model_version
  must_match: {column: score}
fill:
  kind: interventional
  background: {path: ../../demo/background.parquet}
output:
  path: ../../demo/lake/explained/delta
  mirror: {format: delta, path: ../../demo/lake/mirror}
schedule: {cron: "0 2 * * *", timezone: America/New_York, lag_days: 1}
