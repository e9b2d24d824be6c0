PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin
NEWEST := .venv-newest

# Two processes share two cores, so threads that spin while they wait only slow the other one.
PYTEST := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest

.PHONY: run docs speed test test-newest lint collected system-packages chromium

run: .venv/installed
	$(BIN)/stabletta serve --open $(ARGS)

docs: .venv/installed-dev
	$(BIN)/python docs/build_site.py build/site
	@echo "Open build/site/index.html"

# On a GPU, this runs the CUDA tests too.
speed: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py --out results/speed.md $(ARGS)

# The steps on each line run side by side, since one alone leaves a core idle.
test:
	$(MAKE) -j2 .venv/installed-dev system-packages
	$(MAKE) -j2 chromium lint collected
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

# Imports are compiled on first use, which both test processes would otherwise do at once. They report any error.
collected: .venv/installed-dev
	$(PYTEST) --collect-only >/dev/null || true

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch .venv/installed $@

# Debian's builds, where they can be installed without asking. Outside CI, the test behind nginx is skipped without it.
system-packages:
	@missing="$$(command -v chromium >/dev/null || command -v google-chrome >/dev/null || echo chromium) $$([ -x /usr/sbin/nginx ] || echo nginx-light)"; \
	if [ "$$missing" != " " ] && [ "$$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends $$missing; fi

# Playwright's own build serves elsewhere.
chromium: .venv/installed-dev
	@command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
