# An Iceberg table, through its catalog. Run build.py first.
name: iceberg
input:
  iceberg: {catalog: demo, table: travel.flights}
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
  path: ../../demo/lake/explained/iceberg
