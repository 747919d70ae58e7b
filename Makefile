PYTHON ?= python3
DEV := .venv/bin
DEMO := .venv-demo/bin

.PHONY: help demo test lint check chaos ogx bench clean

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /make \1\t/p' $(MAKEFILE_LIST)

demo: .venv-demo/installed ## Run two batches on a real worker, against the simulator
	@$(DEMO)/python examples/demo.py

test: .venv/installed ## Run the tests; those whose server is absent are skipped
	$(DEV)/pytest -q -n 3 --dist worksteal

lint: .venv/installed ## Run ruff, strict mypy and import-linter
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

check: lint test ## Lint and test, as CI does

chaos: .venv/installed ## Kill workers and brokers under 400 batches, and count the damage
	$(DEV)/python -m tests.chaos

ogx: .venv/installed ## Run a batch against OGX, a batch server that others wrote
	$(DEV)/python -m tests.ogx

bench: .venv/installed ## Measure CPU and memory beside plain SDK code and other libraries
	$(DEV)/python -m benchmarks

clean: ## Remove the environments and caches
	rm -rf .venv .venv-* .*_cache .hypothesis dist

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/python -m pip install --quiet --editable ".[dev]"
	@touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/python -m pip install --quiet --editable ".[prices]"
	@touch $@
