PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OUT ?= runs/demo

.PHONY: setup demo test lint notebooks

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[data,dev,notebooks]'
	touch $@

demo: $(READY)
	$(BIN)/playground run experiments/toy.yaml --out $(OUT)

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Executed copies go to build/notebooks. PLAYGROUND_SMOKE=1 runs them at smoke size.
notebooks: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter nbconvert --to notebook --execute --output-dir build/notebooks notebooks/*.ipynb
