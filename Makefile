# `make demo` and `make test` need only Python 3.11 or newer: they install the rest into .venv.
PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin

comma := ,
INSTALLED := .venv/installed
WITH_EXTRAS := $(INSTALLED)-$(subst $(comma),-,$(EXTRAS))

.PHONY: demo test lint gpu

demo: $(INSTALLED)
	$(BIN)/python -m milhead demo
	@echo "To have the milhead command in this shell: . $(BIN)/activate"

test: $(WITH_EXTRAS)
	$(BIN)/python -m pytest

lint: $(WITH_EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without the first line, a machine with no GPU would skip every test and pass.
gpu: $(WITH_EXTRAS) $(INSTALLED)-benchmarks
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.speed --device cuda

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("milhead needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable .
	touch $@

$(INSTALLED)-%: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable ".[$(subst -,$(comma),$*)]"
	touch $@ $(INSTALLED)
