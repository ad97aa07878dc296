PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := --all-extras
# Only what is imported is compiled to bytecode, and only once: the tests start hundreds of processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-rest lint check-install check-newest docs tools bench-env pins

demo: $(VENV)/.demo
	$(BIN)/shapjobs demo demo

quick: $(VENV)/.dev
	$(BIN)/pytest -q -n logical --maxprocesses 8 --dist worksteal -m quick

test: $(VENV)/.dev
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m "not (services or long)"

# The tests that need a server, Spark, a cluster manager or a browser, and the few that take over 20 seconds each.
test-rest: $(VENV)/.dev
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m "services or long"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the reference pages from the code, and builds the manual into site/. It fails on a broken link.
docs: $(VENV)/.dev
	$(BIN)/python docs/generate.py
	$(BIN)/zensical build --clean --strict

# From a wheel, outside the checkout: into an empty environment, and into one with the oldest libraries that we allow.
check-install: $(VENV)/.demo
	.ci/check-install $(abspath $(BIN))

# The newest Python for which every model library has a wheel, with the newest libraries.
check-newest: .tools/python/bin/python | $(BIN)/uv
	.ci/check-newest $(abspath $(BIN)) $(abspath $<)

.tools/python/bin/python: | .tools/bin/minio
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/python --channel conda-forge python=3.14

# The object stores, Docker Compose and Spark, for the tests that need them.
tools: .tools/bin/minio .tools/bin/azurite-blob .tools/spark

.tools/bin/minio:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge \
		seaweedfs minio-server minio-client docker-compose

.tools/bin/azurite-blob: | .tools/bin/minio
	npm install --silent --global --prefix $(CURDIR)/.tools azurite@3

# Apart from the environment, whose client for Spark Connect owns the same package. It needs Java 17.
.tools/spark: | .tools/bin/minio
	$(PYTHON) -m pip install --quiet --no-compile --target $@ pyspark==4.0.1

# With all its bytecode, as pip would leave it, or timed commands compile their imports. Some packages ship broken files.
bench-env: $(VENV)/.dev
	$(INSTALL) --group bench
	-$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib

pins: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml $(EXTRAS) --group dev --group bench --universal \
		--python-version 3.11 --no-annotate --no-header --quiet -o constraints.txt

INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e ".[demo,xgboost]"
	touch $@

# PyTorch comes through pip, whose settings can point at a build without the GPU libraries.
$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt torch
	$(INSTALL) -e . -r pyproject.toml $(EXTRAS) --group dev
	touch $@
