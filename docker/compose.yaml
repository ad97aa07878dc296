# A whole installation on one machine: Prefect, a Dask cluster, S3 and PostgreSQL. See docs/guides/clusters.md.
name: shapjobs

x-keys: &keys
  AWS_ACCESS_KEY_ID: shapjobs
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET to a password for the S3 server}

x-shapjobs: &shapjobs
  image: shapjobs
  pull_policy: never
  init: true
  restart: unless-stopped
  environment: &environment
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    DASK_SCHEDULER: tcp://scheduler:8786

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -ip=s3 -ip.bind=0.0.0.0 -s3 -s3.port=8333 -master.volumeSizeLimitMB=1024
    restart: unless-stopped
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  # It holds the job's tables, flat, for a dashboard.
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: shapjobs
      POSTGRES_PASSWORD: &database_secret ${DB_SECRET:?set DB_SECRET to a password for PostgreSQL}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]

  prefect:
    <<: *shapjobs
    build: {context: .., dockerfile: docker/Dockerfile}
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      <<: *environment
      # By default leases live in the server's memory, and a restart then cancels the night that is running.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/shapjobs"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 30

  # Its port is not published: whoever reaches a scheduler can run code.
  scheduler:
    <<: *shapjobs
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *shapjobs
    command: dask worker tcp://scheduler:8786 --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0
    deploy: {replicas: 2}
    depends_on: [scheduler, s3]

  driver:
    <<: *shapjobs
    command: shapjobs serve /jobs/job.yaml
    environment:
      <<: *environment
      DB: postgresql://shapjobs@postgres:5432/shapjobs
      PGPASSWORD: *database_secret
    volumes: [".:/jobs:ro"]
    depends_on:
      prefect: {condition: service_healthy}
      postgres: {condition: service_started}
      worker: {condition: service_started}

volumes:
  s3:
  postgres:
  prefect:
