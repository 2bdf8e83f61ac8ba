# Each target sets up what it needs in .venv. `make test PYTHON=python3.13 VENV=.venv313` selects another Python.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check --quiet

.PHONY: demo test lint format reference portability

demo: $(VENV)/gazed-installed
	$(BIN)/gazed demo $(ARGS)

test: $(VENV)/dev-installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

format: $(VENV)/dev-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

reference: $(VENV)/gazed-installed
	$(BIN)/python docs/make_reference.py

# The tests on Python 3.10 and 3.13.
portability: $(VENV)/dev-installed
	.ci/pythons

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/gazed-installed: pyproject.toml | $(BIN)/pip
	@echo "Installing gazed and its libraries in $(VENV). This takes a minute or two."
	$(PIP) --editable .
	@touch $@

$(VENV)/dev-installed: $(VENV)/gazed-installed
	$(PIP) --editable '.[dev]'
	@touch $@
