# Needs only Python 3.11+ and make. Everything is installed in .venv.
#   make run     the main job, on the GPU if there is one. NP=8 and ARGS="..." change it
#   make test    the tests. ARGS=--slow adds those that take minutes
#   make lint    ruff, mypy and the layering of the packages
#   make bench   the benchmarks. ARGS="--nccl-tests DIR" measures beside those binaries

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# The newest CUDA that the driver supports, and the number of GPUs.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
GPUS := $(shell nvidia-smi -L 2>/dev/null | grep -c '^GPU')
EXTRAS ?= mpich$(if $(CUDA),$(if $(filter 12,$(CUDA)),+cuda12,+cuda13))
NP ?= $(if $(filter 0 1,$(GPUS)),2,$(GPUS))
MPS := $(if $(shell command -v nvidia-cuda-mps-control),--mps)
comma := ,

.PHONY: run test lint bench clean
.PRECIOUS: $(VENV)/.has-%

run: $(VENV)/.has-$(EXTRAS)
	$(BIN)/mpharness --np $(NP) $(MPS) $(ARGS)

test: $(VENV)/.has-$(EXTRAS)+test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.has-$(EXTRAS)+test+lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-$(EXTRAS)+test
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) .venv-openmpi build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$(subst +,$(comma),$*)]'
	touch $@
