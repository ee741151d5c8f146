PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint constraints

demo: $(VENV)/local.installed
	$(BIN)/voicecache demo --out demo-output

test: $(VENV)/dev.installed
	sh .ci/programs
	$(BIN)/python -m pytest -n 2 -q

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy voicecache $(wildcard adapters/*.py benchmarks/*.py)
	$(BIN)/lint-imports --no-logo

constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv -c constraints.txt

$(VENV)/%.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[$*]'
	touch $@
