# A graph that takes one tensor, so the job names its columns. Run build.py first.
name: onnx
input:
  path: ../../demo/flights/date=2013-01-01
  keys: [flight_id]
model:
  path: ../../demo/lake/model.onnx
  features: [sched_dep_time, distance, humid, visib]
fill:
  kind: interventional
  background: {path: ../../demo/background.parquet}
output:
  path: ../../demo/lake/explained/onnx
