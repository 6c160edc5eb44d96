PYTHON ?= python3
REQUEST ?= Find out what Ada Moreno's repair costs and text her the price.
BIN = .venv/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python .venv -c requirements.lock

.PHONY: demo quick test lint docs lock

demo: .venv/has-local
	test -d .venv/demo || $(BIN)/retinue init .venv/demo
	$(BIN)/retinue run .venv/demo "$(REQUEST)"

quick: .venv/has-all
	$(BIN)/pytest $(patsubst %,tests/run/test_%.py,loop approval permissions limits rounds nudges) \
		$(patsubst %,tests/run/workflow/test_%_steps.py,python yaml) \
		$(patsubst %,tests/config/test_%.py,load overlays workflow access templates expressions) \
		$(patsubst %,tests/tools/test_%.py,functions schemas)

test: .venv/has-all
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/has-all
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-all
	$(BIN)/python docs/write_reference.py > docs/reference.md
	$(BIN)/python docs/write_api.py > docs/api.md

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/has-local: $(BIN)/uv pyproject.toml requirements.lock
	$(INSTALL) -e '.[local]'
	touch $@

.venv/has-all: $(BIN)/uv pyproject.toml requirements.lock
	$(INSTALL) -e '.[all]' --group dev
	touch $@
