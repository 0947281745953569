# Each target creates the virtual environment first, if it is missing or outdated.
SUPPORTED := import sys; sys.exit(sys.version_info < (3, 14))
# The version in .python-version comes first, because every extra has a build for it.
CANDIDATES := python$(shell cat .python-version) python3.15 python3 python
PYTHON ?= $(shell for name in $(CANDIDATES); do \
	$$name -c '$(SUPPORTED)' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin

.PHONY: train test lint install install-dev

train: install
	$(BIN)/python scripts/train.py $(ARGS)

test: install-dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 8 $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml
	@$(BIN)/python -c '$(SUPPORTED)' 2>/dev/null || { \
		"$(PYTHON)" -c '$(SUPPORTED)' 2>/dev/null || { \
			echo "Python 3.14 or later is missing: install it, or give make PYTHON=/path/to/python." >&2; \
			exit 1; }; \
		"$(PYTHON)" -m venv --clear .venv; }
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
