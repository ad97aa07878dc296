# One image for the driver, the scheduler and the workers. Build it from the top of the repository:
#   docker build -f docker/Dockerfile -t shapjobs .

# Any image of Debian 13 will do that has `python3`, with its module `venv`.
ARG BASE=docker.io/library/python:3.12-slim-trixie
FROM ${BASE}

# LightGBM needs OpenMP. Arrow reads the system's time zones, of which Debian packs names such as US/Eastern apart.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 tzdata-legacy && rm -rf /var/lib/apt/lists/*

RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# Every Python tells Numba the CPU, so that the kernels compiled here serve on whichever machine runs the image.
COPY docker/numba-cpu.pth /tmp/
RUN mv /tmp/numba-cpu.pth "$(python -c 'import site; print(site.getsitepackages()[0])')"

COPY pyproject.toml constraints.txt README.md /src/
COPY shapjobs /src/shapjobs
COPY flows /src/flows
ARG EXTRAS=s3,gcs,azure,delta,iceberg,postgres,mlflow,onnx,xgboost,lightgbm,catboost,sklearn,demo
# A Dask Gateway's scheduler and workers import dask-gateway.
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]" dask-gateway && rm -rf /src
COPY docker/bin /usr/local/bin

RUN useradd --create-home --uid 1000 shapjobs && install -d -o 1000 /var/cache/numba
USER 1000
WORKDIR /home/shapjobs
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/shapjobs/.prefect-ui \
    NUMBA_CACHE_DIR=/var/cache/numba
COPY docker/compile_kernels.py /opt/shapjobs/
RUN python /opt/shapjobs/compile_kernels.py && chmod -R a+rwX "$NUMBA_CACHE_DIR"

# No entry point, since cluster managers bring commands of their own.
CMD ["shapjobs", "--help"]
