# How much does the weather matter, taken as one thing? Run `make demo` first.
name: groups
input:
  path: ../demo/flights/date=2013-07-01
  keys: [flight_id]
model:
  path: ../demo/model.json
fill:
  kind: interventional
  background: {path: ../demo/background.parquet}
players:
  groups:
    weather: [temp, dewp, humid, wind_dir, wind_speed, wind_gust, precip, pressure, visib]
    destination: [dest, distance, dest_lat, dest_lon, dest_alt, dest_tz]
output:
  path: ../demo/examples/groups
