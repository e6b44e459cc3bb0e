PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint docs install box2d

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

# LunarLander's physics has no wheel for this Python. Building it takes a C++ compiler, and swig on the path.
box2d: $(INSTALLED)
	$(BIN)/pip install -q swig
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install -q -c constraints.txt --no-build-isolation box2d-py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
