# Each target sets up .venv first if it is missing or out of date.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MINUTES ?= 20
PROGRAMS ?= 5000

.PHONY: demo test lint bench fuzz

demo: $(VENV)/.has-test
	$(BIN)/python examples/matmul.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.suite
	$(BIN)/python -m benchmarks.loops
	$(BIN)/python -m benchmarks.spellings

fuzz: $(VENV)/.has-test
	$(BIN)/python -m tests.support.fuzz --minutes $(MINUTES)
	$(BIN)/python -m tests.support.oracle --programs $(PROGRAMS)

.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
