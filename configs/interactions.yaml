# Which inputs matter only together? Run `make demo` first.
name: interactions
input:
  path: ../demo/flights/date=2013-07-01
  keys: [flight_id]
model:
  path: ../demo/model.json
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
interactions: {top: 10}
output:
  path: ../demo/examples/interactions
