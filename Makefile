# Each target does its own set-up: Python 3.11 or later and make are all that a machine needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Four processes also on two cores, because tests often wait. See tests/conftest.py for the groups.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: help demo check test long lint services chaos upgrade spark bench generate

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-9s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.plain ## Run a simulated fleet through the real pipeline
	$(BIN)/persist demo $(ARGS)

check: lint ## Lint, types and the quick tests that need no service
	$(PYTEST) -m "not services and not slow and not long" $(ARGS)

test: $(VENV)/.dev ## Lint, types and the tests, on real services
	$(MAKE) --no-print-directory --jobs 2 lint services
	$(PYTEST) -m "not long" $(ARGS)

long: services ## The other tests: more seeds, MariaDB, scale and a short chaos run
	$(PYTEST) -m long $(ARGS)

lint: $(VENV)/.dev ## Style, types and import contracts
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

services: $(VENV)/.dev ## Fetch the programs that tests run
	$(BIN)/python -m tests.services

chaos: $(VENV)/.dev ## Kill everything under load, and check that nothing is lost
	$(BIN)/python -m tests.chaos $(ARGS)

upgrade: $(VENV)/.dev ## Upgrade a running install of the first release under load
	$(BIN)/python -m tests.chaos.upgrade

spark: $(VENV)/.dev ## Have real Spark read an export; it installs 480 MB
	$(INSTALL) 'pyspark==4.1.*'
	$(BIN)/python -m tests.lake.spark

bench: $(VENV)/.dev ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

generate: $(VENV)/.dev ## Rewrite the generated files
	$(BIN)/python -m tools.generate

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

# Most of these packages' modules are never imported, and compiling them would take longer than the rest.
$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[dev]'
	@touch $@ $(VENV)/.plain
