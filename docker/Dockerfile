# One image for the driver, the scheduler and the workers. Build it from the top of the repository:
#   docker build -f docker/Dockerfile -t shapjobs .
FROM python:3.12-slim

# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY shapjobs /src/shapjobs
COPY flows /src/flows
ARG EXTRAS=s3,gcs,azure,delta,iceberg,mlflow,onnx,xgboost,lightgbm,catboost,sklearn,demo
# A Dask Gateway's scheduler and workers import dask-gateway.
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]" dask-gateway && rm -rf /src
COPY docker/bin /usr/local/bin

RUN useradd --create-home --uid 1000 shapjobs
USER 1000
WORKDIR /home/shapjobs
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/shapjobs/.prefect-ui \
    NUMBA_CACHE_DIR=/home/shapjobs/.cache/numba

# No entry point, since cluster managers bring commands of their own.
CMD ["shapjobs", "--help"]
