# The demo's model on the scale of probability, which is no sum of trees. Run `make demo` first.
name: sampled
input:
  path: ../demo/flights/date=2013-01-01
  keys: [flight_id]
  filters: [[flight_id, "<", 200]]
model:
  path: ../demo/model.json
  output: probability
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
method:
  kind: sampled
  target_std_error: 0.005
  max_samples: 2000
output:
  path: ../demo/examples/sampled
