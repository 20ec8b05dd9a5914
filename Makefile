PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint imports types bench build/types

demo: .venv/installed
	$(BIN)/olcl eval --out runs/demo --overwrite

test: lint imports types
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter do not read package_dir, so they check links laid out as the package installs.
build/types:
	rm -rf build/types && mkdir -p build/types/olcl_gym
	ln -s "$(CURDIR)"/olcl_gym/* "$(CURDIR)"/wrappers "$(CURDIR)"/agents "$(CURDIR)"/eval build/types/olcl_gym/

imports: .venv/installed-dev build/types
	cd build/types && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

types: .venv/installed-dev build/types
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p olcl_gym

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) ".[train,display,minari,carla,ray,dev]"
	touch $@ .venv/installed
