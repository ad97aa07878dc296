name: houses
input: {path: houses, keys: [id], date_from: at, timezone: Asia/Tokyo}
model: {path: score.py, format: python, features: [large, garden, bedrooms]}
fill: {kind: interventional, background: {path: background.parquet}}
monitor: {alerts: {psi: 0.25}}
reasons: {top: 2}
output: {path: out}
cluster: {executor: serial}
