# What does rain do, counting the poor visibility that it causes? Run `make demo` first.
name: causal
input:
  path: ../demo/flights/date=2013-07-01
  keys: [flight_id]
model:
  path: rule_of_thumb.py
  format: python
  function: minutes_late
  features: [sched_dep_time, origin, precip, visib]
fill:
  kind: causal
  estimator: forest
  background: {path: ../demo/background.parquet}
  order: [[origin, sched_dep_time], [precip], [visib]]
  confounded: [true, false, false]
output:
  path: ../demo/examples/causal
