# Needs dask-kubernetes, and the Dask operator in the cluster. The pods need their own access to the bucket.
name: late-arrivals
input: {path: s3://my-bucket/flights, keys: [flight_id], date_column: date, retention_days: forever}
model: {path: s3://my-bucket/model.json}
fill: {kind: interventional, background: {path: s3://my-bucket/background.parquet}}
output: {path: s3://my-bucket/explained}
schedule: {cron: "0 2 * * *", timezone: America/New_York, lag_days: 1}
cluster:
  class: dask_kubernetes.operator.KubeCluster
  adapt: {minimum: 1, maximum: 50}
  options:
    namespace: shapjobs    # give it a NetworkPolicy: whoever reaches the scheduler can run code
    image: ${SHAPJOBS_IMAGE}
    n_workers: 1
    scheduler_service_type: ClusterIP    # never NodePort or LoadBalancer
    worker_command: [dask, worker, --nthreads, "2"]
    resources:
      requests: {cpu: "2", memory: 2Gi}
      limits: {memory: 4Gi}
    idle_timeout: 600    # ends the cluster if the driver is killed
