# Each target makes its own virtual environment, and installs the project afresh when a source file has changed.

PYTHON ?= python3
MODEL ?= llama-3.1-8b
CATALOG_CARD ?= RTX 4090
SOURCES := pyproject.toml $(shell find advisor kernels probes rules templates -type f -not -name '*.pyc')

# The extra for this machine's card. Without one, `run` plans for a catalog card.
EXTRA := $(shell if [ -e /proc/driver/nvidia/version ] || nvidia-smi -L >/dev/null 2>&1; then echo cuda; \
                 elif [ -e /dev/kfd ]; then echo hip; fi)
COMMA := ,
TEST_EXTRAS := test,lint$(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(COMMA)cuda$(COMMA)hip),opencl

.PHONY: run test lint docs bench clean

run: .venv-run/installed
	@if .venv-run/bin/python -P -c 'from gpu_advisor.probes.discovery import visible_reports as r; exit(not r())'; then \
	    echo "Planning for this machine's GPU."; \
	    .venv-run/bin/gpu-advisor recommend "$(MODEL)" --out plan; \
	else \
	    echo "No GPU was found, so this plans for a catalog card: $(CATALOG_CARD)."; \
	    .venv-run/bin/gpu-advisor recommend "$(MODEL)" --gpu "$(CATALOG_CARD)" --out plan; \
	fi

test: .venv/installed
	.venv/bin/pytest $(PYTEST_ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy scripts
	.venv/bin/lint-imports

docs: .venv/installed
	.venv/bin/python scripts/write_docs.py

bench: .venv/installed
	.venv/bin/python -m scripts.benchmark $(BENCH_ARGS)

clean:
	rm -rf .venv .venv-run build *.egg-info

# A stale build/lib would ship modules that have been deleted.
.venv-run/installed: $(SOURCES)
	$(PYTHON) -m venv .venv-run
	rm -rf build/lib
	.venv-run/bin/pip install --quiet '.$(if $(EXTRA),[$(EXTRA)])'
	touch $@

# Only a strict editable install lets mypy and import-linter see the folders as one package.
.venv/installed: $(SOURCES)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[$(TEST_EXTRAS)]' --config-settings editable_mode=strict
	touch $@
