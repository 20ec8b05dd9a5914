PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# The upper bound is Numba's.
IS_SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 16))'
IDENTITY := -c 'import os, sys; print(os.path.realpath(sys.base_prefix), sys.version)'

# .venv is made anew if it is missing or unusable, or if PYTHON is given and names another interpreter.
NEW_VENV := $(shell $(BIN)/python $(IS_SUPPORTED) 2>/dev/null || echo venv)
ifneq ($(origin PYTHON),file)
ifneq ($(shell $(PYTHON) $(IDENTITY) 2>/dev/null),$(shell $(BIN)/python $(IDENTITY) 2>/dev/null))
NEW_VENV := venv
endif
endif

.PHONY: demo test lint imports types bench study venv build/types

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

# It goes on where it stopped. For its options, see: make study OPTIONS=--help
study: .venv/installed-dev
	$(BIN)/python -m study $(OPTIONS)

venv:
	@$(PYTHON) $(IS_SUPPORTED) || { \
		echo "olcl-gym needs Python 3.11 to 3.15, but $(PYTHON) is $$($(PYTHON) --version 2>&1)." >&2; \
		echo "Name another, as in: make demo PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: setup.cfg constraints.txt $(NEW_VENV)
	$(INSTALL) .
	touch $@

.venv/installed-dev: setup.cfg constraints.txt $(NEW_VENV)
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed
