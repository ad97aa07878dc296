# Who earns what, if the weather and the hour meet only through the airport? Run `make demo` first.
name: links
input:
  path: ../demo/flights/date=2013-07-01
  keys: [flight_id]
model:
  path: rule_of_thumb.py
  format: python
  function: minutes_late
  features: [sched_dep_time, origin, precip, visib]
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
players:
  groups: {weather: [precip, visib]}
  links: [[weather, origin], [origin, sched_dep_time]]
output:
  path: ../demo/examples/links
