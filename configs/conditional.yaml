# What does each input reveal about the score, given how the inputs go together? Run `make demo` first.
name: conditional
input:
  path: ../demo/flights/date=2013-01-01
  keys: [flight_id]
  filters: [[flight_id, "<", 200]]
model:
  path: ../demo/model.json
fill:
  kind: conditional
  estimator: forest    # the flights have categories and gaps
  background: {path: ../demo/background.parquet}
method:
  samples: 200
output:
  path: ../demo/examples/conditional
