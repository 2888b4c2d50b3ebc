# Each target sets up what it needs in a virtual environment of its own making. docs/contributing.md lists them.
PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
BIN := $(VENV)/bin
EXTRAS := aws,cluster,delta,excel,pandas,plot,polars
# A dependency without a wheel fails the install. Spark and pyfim publish none, and have environments of their own.
WHEELS_ONLY := --only-binary :all: --no-binary fimjob --no-binary pyspark --no-binary pyfim
IN_PARALLEL := --numprocesses=logical --maxprocesses=4 --dist=worksteal

# The tests in a new environment, with uv's resolution $(1) in place of the pins.
define test_on
$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-$(1)
$(BIN)/uv pip install --quiet --python .venv-$(1) --resolution $(1) $(WHEELS_ONLY) --editable ".[$(EXTRAS)]" --group test
XDG_CACHE_HOME=$(CURDIR)/.venv-$(1)/cache .venv-$(1)/bin/python -m pytest $(IN_PARALLEL) -m "not slow" $(ARGS)
endef

.PHONY: demo test test-slow test-oldest test-newest test-versions test-notebooks lint format generate e2e bench dev pins dist

demo: $(VENV)/.demo
	$(BIN)/python -m fimjob.kernels.build
	$(BIN)/fimjob run examples/orders.yaml --output build/demo --overwrite
	$(BIN)/fimjob show build/demo --top 10

test: $(VENV)/.test
	$(BIN)/python -m pytest $(IN_PARALLEL) -m "not slow" $(ARGS)

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest $(IN_PARALLEL) -m slow $(ARGS)

test-versions: test-oldest test-newest

test-oldest: dev
	$(call test_on,lowest-direct)

test-newest: dev
	$(call test_on,highest)

test-notebooks: dev
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-notebooks
	$(BIN)/uv pip install --quiet --python .venv-notebooks $(WHEELS_ONLY) --constraint constraints.txt \
		--editable ".[pandas]" --group test --group notebooks
	.venv-notebooks/bin/python -m pytest tests/notebooks $(ARGS)

dev: $(VENV)/.dev

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: dev
	$(BIN)/python scripts/generate_proto.py
	$(BIN)/python scripts/generate_crd.py
	$(BIN)/python scripts/generate_reference.py
	$(BIN)/python scripts/generate_orders.py

e2e: $(VENV)/.test
	scripts/e2e.sh $(BIN)/python $(ARGS)

bench: $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python -m benchmarks $(or $(ARGS),peers)

# Keeps the versions that still fit pyproject.toml. ARGS=--upgrade moves to the newest.
pins: dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --no-header --no-annotate --all-extras \
		--group dev --group bench --group notebooks --output-file constraints.txt $(ARGS) pyproject.toml

dist: dev
	$(BIN)/python -m build

$(VENV)/.demo: INSTALL = --editable .
$(VENV)/.test: INSTALL = --editable ".[$(EXTRAS)]" --group test
$(VENV)/.dev: INSTALL = --editable ".[$(EXTRAS)]" --group dev
$(BENCH_VENV)/.bench: INSTALL = --editable ".[$(EXTRAS)]" --group bench
$(VENV)/.demo $(VENV)/.test $(VENV)/.dev $(BENCH_VENV)/.bench: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "fimjob needs Python 3.15 or newer: set PYTHON=")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(WHEELS_ONLY) --constraint constraints.txt $(INSTALL)
	$(@D)/bin/python -m compileall -q worker operator
	@touch $@
