PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: setup compiled test test-slow lint demo console bench faults fuzz schemas constraints

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

# Tests and benchmarks start hundreds of processes, and where bytecode is not written each would compile all of this.
compiled: $(READY)
	$(BIN)/python -m compileall -q schemas kernel ingestion projections host api tools

test: compiled
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

test-slow: compiled
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps its ledger in .demo, away from yours.
demo: export EVALLEDGER_HOME = $(CURDIR)/.demo/home
demo: export EVALLEDGER_DATABASE_URL =
demo: $(READY)
	rm -rf .demo/bundle
	$(BIN)/evalledger run examples/support-router --out .demo/bundle
	$(BIN)/evalledger runs
	$(BIN)/evalledger verify .demo/bundle

console: $(READY)
	rm -rf .demo/console
	cd tools && ../$(BIN)/python -m demo.console ../.demo/console $(PORT)

bench: compiled
	cd tools && ../$(BIN)/python -m benchmarks.speed $(ONLY)

FAULTS ?= 1000
SEED ?= 1
SEEDS ?= 4
faults: compiled
	cd tools && PATH="$$PATH:$(CURDIR)/.cache/seaweedfs/bin" \
		../$(BIN)/python -m faults --faults $(FAULTS) --seed $(SEED) --seeds $(SEEDS)

SECONDS ?= 300
fuzz: compiled
	cd tools && ../$(BIN)/python -m fuzz $(SECONDS) $(ONLY)

schemas: $(READY)
	$(BIN)/python -m evalledger_schemas.generate schemas/json
	$(BIN)/python -m evalledger_api.public.app schemas/json

constraints:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate --output-file constraints.txt pyproject.toml
