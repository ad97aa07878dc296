# The demo's model as a score in points, with the reasons that cost each flight the most. Run `make demo` first.
name: points
input:
  path: ../demo/flights/date=2013-01-01
  keys: [flight_id]
model:
  path: ../demo/model.json
  output: log_odds
  points: {offset: 487.1, factor: -28.85}
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
reasons: {top: 3, adverse: lower}
output:
  path: ../demo/examples/points
