name: houses
input: {path: houses, keys: [id], date_column: date, retention_days: forever}
model: {path: model.json}
fill: {kind: interventional, background: {path: background.parquet}}
interactions: all
monitor: {segments: [garden]}
reasons: {top: 2, adverse: higher}
output: {path: out}
