# Any Python function is a model. This one is a rule of thumb. Run `make demo` first.
name: rule-of-thumb
input:
  path: ../demo/flights/date=2013-01-01
  keys: [flight_id]
  filters: [[flight_id, "<", 200]]
model:
  path: rule_of_thumb.py
  format: python
  function: minutes_late
  features: [sched_dep_time, origin, precip, visib]
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
output:
  path: ../demo/examples/python
