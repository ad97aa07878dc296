# Needs dask-jobqueue. Every node must see these paths and this Python.
name: late-arrivals
input: {path: /scratch/risk/flights, keys: [flight_id], date_column: date, retention_days: forever}
model: {path: /scratch/risk/model.json}
fill: {kind: interventional, background: {path: /scratch/risk/background.parquet}}
output: {path: /scratch/risk/explained}
schedule: {cron: "0 2 * * *", timezone: America/New_York, lag_days: 1}
cluster:
  class: dask_jobqueue.SLURMCluster
  workers: 32
  wait_seconds: 3600    # for the queue
  options:
    queue: batch
    cores: 8
    processes: 8
    memory: 16GB
    walltime: "02:00:00"
    interface: ib0    # the cluster's own network
    security: true    # TLS with keys made for this run, since other users share the nodes
    shared_temp_directory: /scratch/risk/keys    # readable by you alone
    scheduler_options: {dashboard_address: "127.0.0.1:0"}
