# Which features misled the model about the flights that were, or were not, late? Run `make demo` first.
name: loss
input:
  path: ../demo/flights/date=2013-07-01
  keys: [flight_id]
model:
  path: ../demo/model.json
  missing: nan  # XGBoost does not save which number meant missing, and these 100 rows do not show it
  output: loss
  label_column: late
fill:
  kind: interventional
  background: {path: ../demo/background.parquet, rows: 100}
output:
  path: ../demo/examples/loss
