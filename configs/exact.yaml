# Exact attributions of the demo's model against its 1,000 background rows. Run `make demo` first.
name: exact
input:
  path: ../demo/flights
  keys: [flight_id]
  keep: [carrier]
model:
  path: ../demo/model.json
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
output:
  path: ../demo/examples/exact
  layout: wide
