# A year in one Parquet file, cut into New York's days. Run build.py first.
name: timestamps
input:
  path: ../../demo/lake/flights.parquet
  keys: [flight_id]
  date_column: date
  date_from: scored_at
  retention_days: forever
  timezone: America/New_York
model:
  path: ../../demo/model.json
fill:
  kind: interventional
  background: {path: ../../demo/background.parquet}
output:
  path: ../../demo/lake/explained/timestamps
