# `make bench` and `make test` install what they need. ARGS goes to matchbench, or to pytest.
PYTHON ?= python3
UV = "$$($(PYTHON) scripts/find_uv.py)"
BIN = .venv/bin
# mxnet and mxnet-cu117 own the same files. Every target but setup-gpu and setup-cpu keeps the one that is installed.
installed = $(shell ls -d .venv/lib/python*/site-packages/$(1)-*.dist-info 2>/dev/null)
CUDA_BUILD = $(call installed,mxnet_cu117)
CUDA_FLAGS = --group gpu --no-install-package mxnet
SYNC = $(UV) sync --frozen --inexact $(if $(CUDA_BUILD),$(CUDA_FLAGS))
UNINSTALL = rm -f .venv/.installed .venv/.horovod && $(UV) pip uninstall --quiet --python .venv

.PHONY: bench bench-distributed failures selfcheck test test-fast test-gpu lint format
.PHONY: check-wheel setup setup-horovod setup-gpu setup-cpu check-gpu one-mxnet

bench: setup
	$(BIN)/matchbench run $(SUITE) $(ARGS)

bench-distributed: setup-horovod
	$(BIN)/matchbench run jobs/distributed.toml $(ARGS)

failures: setup
	$(BIN)/matchbench run jobs/known-failures.toml $(ARGS)

selfcheck: setup
	$(BIN)/python -m jobs.selfcheck $(ARGS)

test: setup-horovod .venv/.dev
	$(BIN)/pytest -n 2 --dist loadscope $(ARGS)

test-fast: .venv/.dev
	$(BIN)/pytest -m "not real and not gpu" $(ARGS)

test-gpu: .venv/.dev
	$(BIN)/pytest -m gpu tests/test_gpu.py $(ARGS)

check-wheel:
	scripts/check_wheel.sh $(UV)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

setup: .venv/.installed

setup-horovod: .venv/.horovod

# The CUDA build of MXNet, its libraries, and Horovod with NCCL if that can be built. See docs/gpus.md.
setup-gpu:
	@test "$$(uname -m)" = x86_64 || { echo "The CUDA build of MXNet exists only for x86-64." >&2; exit 1; }
	$(if $(call installed,mxnet),$(UNINSTALL) mxnet mxnet-cu117 horovod)
	$(UV) sync --frozen --inexact $(CUDA_FLAGS) --no-dev
	@$(MAKE) --no-print-directory setup-horovod NCCL_FLAGS=--optional

setup-cpu:
	$(if $(CUDA_BUILD),$(UNINSTALL) mxnet mxnet-cu117 horovod $$($(BIN)/python -m bench.system --cuda-wheels))
	@$(MAKE) --no-print-directory setup

check-gpu:
	@test -x $(BIN)/python || { echo "Nothing is installed yet: run make setup-gpu." >&2; exit 1; }
	$(BIN)/python -m bench.system --cuda

# `uv run` and pip put the CPU build back on top of the CUDA one.
one-mxnet:
	@$(if $(and $(CUDA_BUILD),$(call installed,mxnet)),echo "Both builds of MXNet are installed: run make setup-gpu or make setup-cpu." >&2; exit 1,:)

.venv/.installed: pyproject.toml uv.lock | one-mxnet
	$(SYNC) --no-dev
	$(BIN)/python -m bench.system $(if $(CUDA_BUILD),--cuda)
	@touch $@

.venv/.dev: .venv/.installed
	$(SYNC)
	@touch $@

# Horovod has no wheel. Building it takes a few minutes, once.
.venv/.horovod: .venv/.installed
	$(if $(CUDA_BUILD),$(NCCL_HOROVOD),$(CPU_HOROVOD))

define CPU_HOROVOD
@command -v $(CXX) >/dev/null || { echo "Horovod needs a C++ compiler: apt-get install g++, or dnf install gcc-c++" >&2; exit 1; }
$(BIN)/python -m bench.system $(SYNC) --no-dev --extra horovod
@touch $@
endef

NCCL_HOROVOD = $(BIN)/python scripts/nccl_horovod.py $(NCCL_FLAGS) $(UV) $@
test: NCCL_FLAGS = --optional
