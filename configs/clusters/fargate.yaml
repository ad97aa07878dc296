# Needs dask-cloudprovider[aws], and a driver inside the VPC.
name: late-arrivals
input: {path: s3://my-bucket/flights, keys: [flight_id], date_column: date, retention_days: forever}
model: {path: s3://my-bucket/model.json}
fill: {kind: interventional, background: {path: s3://my-bucket/background.parquet}}
output: {path: s3://my-bucket/explained}
schedule: {cron: "0 2 * * *", timezone: America/New_York, lag_days: 1}
cluster:
  class: dask_cloudprovider.aws.FargateCluster
  workers: 20
  options:
    image: ${SHAPJOBS_IMAGE}
    vpc: ${VPC_ID}
    subnets: ["${PRIVATE_SUBNET_ID}"]
    # The default group is open to the world. Name one that admits only the driver and itself.
    security_groups: ["${SECURITY_GROUP_ID}"]
    fargate_use_private_ip: true
    task_role_arn: ${TASK_ROLE_ARN}    # may read the input and write the output
    worker_cpu: 2048
    worker_mem: 4096
    scheduler_timeout: 10 minutes    # ends the cluster if the driver is killed
