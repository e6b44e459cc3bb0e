PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint docs install

demo: $(INSTALLED)
	$(BIN)/sb3-incremental train --algo dae_dqn --env ExpandingWorld-v0 --seed 0 --num-threads 1 --device cpu --log-interval 200

test: $(INSTALLED)
	$(BIN)/pytest -q -rs -n 2

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

install: $(INSTALLED)

# torch goes first, so that no other package picks its version.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt torch
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
