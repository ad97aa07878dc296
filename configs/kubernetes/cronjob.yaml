# Runs the driver every night, against a Dask cluster that is already running. Fill in the image, the bucket and the
# scheduler's address, and then: kubectl apply --namespace shapjobs --filename cronjob.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: late-arrivals
data:
  job.yaml: |
    name: late-arrivals
    input: {path: s3://my-bucket/flights, keys: [flight_id], date_column: date, retention_days: forever}
    model: {path: s3://my-bucket/model.json}
    fill: {kind: interventional, background: {path: s3://my-bucket/background.parquet}}
    output: {path: s3://my-bucket/explained}
    cluster: {address: "tcp://dask-scheduler:8786"}    # give it a NetworkPolicy: whoever reaches it can run code
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: late-arrivals
spec:
  schedule: "0 2 * * *"
  timeZone: America/New_York
  concurrencyPolicy: Forbid    # two runs at once are safe, but one of them would be wasted
  jobTemplate:
    spec:
      backoffLimit: 2    # each attempt resumes from the shards that the last one finished
      activeDeadlineSeconds: 43200
      podFailurePolicy:
        rules:
          - action: Ignore    # a pod that is evicted, as from a spot machine, is replaced and does not count
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: shapjobs    # bind it to a cloud role that may use the bucket
          terminationGracePeriodSeconds: 120    # so that a commit that is under way can end
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: driver
              image: registry.example/shapjobs:0.4.0    # built from docker/Dockerfile, and the same as the workers'
              command: [shapjobs, run, /jobs/job.yaml]    # every day that is new or has changed
              envFrom:
                - secretRef: {name: shapjobs, optional: true}    # such as SHAPJOBS_ERASURE_SECRET
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: job, mountPath: /jobs, readOnly: true}
          volumes:
            - name: job
              configMap: {name: late-arrivals}
