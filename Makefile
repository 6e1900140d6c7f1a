PYTHON ?= python3
BIN := .venv/bin
# The release that the tests and the measured figures use. Any from 2.11 on works.
TORCH ?= torch==2.13.0
# PyPI's torch brings several GB of CUDA. For a GPU, set this to nothing. A pip with its own sources keeps to them.
TORCH_FROM ?= $(if $(PIP_INDEX_URL)$(PIP_FIND_LINKS),,--extra-index-url https://download.pytorch.org/whl/cpu)

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH_FROM) "$(TORCH)"
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q pulmonode
	touch $@

# pyradiomics, the reference for radiomics, builds only on Python 3.11 and only against an installed NumPy.
.venv/installed-dev: .venv/installed tests/without-dependencies.txt
	$(BIN)/pip install --quiet --editable ".[dev]" setuptools wheel
	$(BIN)/pip install --quiet --no-build-isolation "pyradiomics==3.0.1; python_version == '3.11'"
	$(BIN)/pip install --quiet --no-deps --requirement tests/without-dependencies.txt
	touch $@

demo: .venv/installed
	$(BIN)/pulmonode demo

# The viewer that the browser test opens our results in.
.ohif_cache/package:
	mkdir -p .ohif_cache
	cd .ohif_cache && npm pack --silent @ohif/app@3.13.2 && tar -xzf ohif-app-3.13.2.tgz
	rm .ohif_cache/*.tgz

# Three processes fill two cores, since the node's tests often wait.
test: .venv/installed-dev $(if $(shell command -v npm),.ohif_cache/package)
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
