# Why does the demo's model differ from its own first 20 trees? Run `make demo` first.
name: challenger
input:
  path: ../demo/flights/date=2013-07-01
  keys: [flight_id]
model:
  path: ../demo/model.json
  minus: {path: ../demo/model.json, iterations: 20}
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
output:
  path: ../demo/examples/challenger
