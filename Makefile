# Each target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.13

.PHONY: serve test lint format contract bench openapi constraints

serve: .venv/run.installed
	$(BIN)/noiseridge serve $(ARGS)

test: .venv/test.installed
	$(BIN)/pytest -n 2 $(ARGS)

# Needs npx, for the demo's scripts.
lint: .venv/test.installed .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

format: .venv/lint.installed
	$(BIN)/ruff format .
	$(BIOME) check --write

# The spec against generated clients and a fuzzer, and the installed package. Needs npx and git.
contract: .venv/test.installed .venv/lint.installed
	$(BIN)/pytest tests/contract $(ARGS)

bench: .venv/bench.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

openapi: .venv/run.installed
	$(BIN)/python tools/write_openapi.py

constraints: $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --all-extras --upgrade \
		--no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt \
		-e '.$(if $(filter run,$*),,[$*])'
	touch $@
