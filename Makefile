PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin
NEWEST := .venv-newest

# Two processes share two cores, so threads that spin while they wait only slow the other one.
PYTEST := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest

.PHONY: run test test-newest lint chromium nginx

run: .venv/installed
	$(BIN)/stabletta serve --open $(ARGS)

test: .venv/installed-dev chromium nginx lint
	$(PYTEST) -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# The quick tests against the latest release of every dependency. Some of those no longer support Python 3.11.
test-newest:
	$(NEWEST_PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --upgrade --upgrade-strategy eager -e '.[dev]'
	$(NEWEST)/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder -m 'not real and not browser' $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch .venv/installed $@

# Debian's build where it can be installed without asking, and Playwright's own elsewhere.
chromium: .venv/installed-dev
	@if command -v chromium || command -v google-chrome; then :; \
	elif [ "$$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium; \
	else $(BIN)/playwright install chromium; fi

# One test puts the app behind a reverse proxy. Outside CI, it is skipped where there is none.
nginx:
	@if command -v nginx || [ -x /usr/sbin/nginx ]; then :; \
	elif [ "$$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends nginx-light; fi
