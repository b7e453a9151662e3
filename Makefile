# `make demo` and `make test` build the environment that they need. To use your own: make test VENV=path
PYTHON ?= python3
VENV ?= .venv
# The tested release. For a build that suits your GPU, see docs/install.md.
TORCH ?= torch==2.13.0
# Of pytest. One more than a small machine's cores, since the tests of SLURM spend half of their time waiting.
WORKERS ?= 3
BIN := $(VENV)/bin

.PHONY: demo test pytest lint install gpu-check

demo: install
	$(BIN)/lpt demo

test: $(VENV)/.test-tools
	$(MAKE) --jobs 2 lint pytest

# Many containers switch Python's bytecode off, and each process that a test starts would compile the package.
# xdist's own order would leave the files with a few long tests for last, while the other workers stand idle.
pytest: $(VENV)/.test-tools
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

# For its options: make gpu-check ARGS=--help
gpu-check: $(VENV)/.test-tools
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

lint: $(VENV)/.test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# fairseq, fastBPE and seqeval are built from source. With build isolation, pip would fetch a second torch just for that.
$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/python -m pip install '$(TORCH)'
	$(BIN)/python -m pip install 'setuptools>=77' setuptools_scm wheel Cython numpy
	$(BIN)/python -m pip install --no-build-isolation -e .
	touch $@

$(VENV)/.test-tools: $(VENV)/.installed
	$(BIN)/python -m pip install --no-build-isolation -e '.[test,fastbpe]'
	touch $@
