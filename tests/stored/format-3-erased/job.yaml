name: houses
input: {path: houses, keys: [id], date_column: date}
model: {path: model.json}
fill: {kind: interventional, background: {path: background.parquet}}
output: {path: out, mirror: {path: mirror}}
cluster: {executor: serial}
