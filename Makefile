PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/examples.installed
	$(BIN)/python examples/digits.py

test: .venv/dev.installed
	$(BIN)/python -m pytest -q

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/%.installed
.venv/%.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
