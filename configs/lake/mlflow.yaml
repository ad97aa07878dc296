# Whichever version has the alias tonight. Run build.py first.
name: mlflow
input:
  path: ../../demo/flights/date=2013-01-01
  keys: [flight_id]
model:
  path: models:/late-arrivals@champion
  format: mlflow
fill:
  kind: interventional
  background: {path: ../../demo/background.parquet}
output:
  path: ../../demo/lake/explained/mlflow
