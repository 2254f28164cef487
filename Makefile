# Each target first installs what it needs into $(VENV), so all of them work from a fresh clone.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable

.PHONY: demo test lint format type doc wheel-check install

demo: $(VENV)/.installed
	$(BIN)/python -m sb3_mrlsq.experiments.demo

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

type: $(VENV)/.installed-dev
	$(BIN)/mypy

doc: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build/html

wheel-check: $(VENV)/.installed-dev
	.ci/check-wheel $(BIN)/python

install: $(VENV)/.installed-dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg setup.py constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# Box2D has no wheel for this Python, and an isolated build cannot run the environment's SWIG.
$(VENV)/.installed-dev: setup.cfg setup.py constraints.txt | $(BIN)/python
	$(INSTALL) ".[tests,lint,docs]"
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --constraint constraints.txt --no-build-isolation box2d-py
	touch $@ $(VENV)/.installed
