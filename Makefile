# `make bench` and `make test` install what they need. ARGS goes to matchbench, or to pytest.
PYTHON ?= python3
UV = "$$($(PYTHON) scripts/find_uv.py)"
BIN = .venv/bin
# mxnet and mxnet-cu117 own the same files, so only one is installed. MXNET=gpu or MXNET=cpu chooses, and is remembered.
# Otherwise a CUDA build is kept, and else the cards decide.
installed = $(shell ls -d .venv/lib/python*/site-packages/$(1)-*.dist-info 2>/dev/null)
CUDA_BUILD = $(call installed,mxnet_cu117)
CARDS = $(PYTHON) bench/system/cards.py
CHOSEN = $(or $(MXNET),$(shell cat .venv/.mxnet 2>/dev/null),$(if $(CUDA_BUILD),gpu))
# Worked out at its first use, and so said once.
BUILD = $(eval BUILD := $(or $(CHOSEN),$(shell $(CARDS))))$(BUILD)
ON_GPU = $(filter gpu,$(BUILD))
$(if $(filter-out gpu cpu,$(MXNET)),$(error MXNET must be gpu or cpu, not "$(MXNET)"))
SYNC = $(UV) sync --frozen --inexact $(if $(ON_GPU),--group gpu --no-install-package mxnet)
UNINSTALL = rm -f .venv/.installed .venv/.horovod && $(UV) pip uninstall --quiet --python .venv

.PHONY: bench bench-distributed failures selfcheck test test-fast test-gpu lint format generated
.PHONY: check-wheel setup setup-bare setup-others setup-horovod setup-onnx setup-gpu setup-cpu check-gpu always

bench: setup
	$(BIN)/matchbench run $(SUITE) $(ARGS)

bench-distributed: setup-horovod
	$(BIN)/matchbench run jobs/distributed.toml $(ARGS)

failures: setup
	$(BIN)/matchbench run jobs/known-failures.toml $(ARGS)

selfcheck: setup
	$(BIN)/python -m jobs.selfcheck $(ARGS)

# Horovod takes a compiler, and Python 3.8 may take a download from GitHub. Outside CI, their tests are skipped without.
test: .venv/.dev
	@$(MAKE) --no-print-directory --keep-going setup-horovod setup-bare NCCL_FLAGS=--optional \
		|| { echo "The tests that need that will be skipped." >&2; test -z "$$CI"; }
	$(BIN)/pytest -n 3 --dist loadscope $(ARGS)

test-fast: .venv/.dev
	$(BIN)/pytest tests/unit $(ARGS)

# PART=mxnet or PART=pytorch runs one part. TORCH_PYTHON must name an interpreter that has a CUDA build of PyTorch.
test-gpu: .venv/.dev
	$(BIN)/pytest -m gpu tests/gpu/$(if $(PART),test_$(PART).py) $(ARGS)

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

# The files that are made from the code. A test fails if one is out of date.
generated: .venv/.dev
	$(BIN)/python -m bench.worker.mxnet.catalogue >.venv/catalogue.json
	mv .venv/catalogue.json bench/suite/catalogue.json
	$(BIN)/python scripts/doc_tables.py

setup: .venv/.installed

setup-horovod: .venv/.horovod

setup-onnx: .venv/.onnx

# For the tests of the worker: the oldest Python that it supports, with nothing but MXNet and NumPy.
setup-bare: .venv/bare/.installed

.venv/bare/.installed: | .venv/.installed
	$(UV) venv --quiet --clear --no-project --python 3.8 .venv/bare
	$(UV) pip install --quiet --no-config --compile-bytecode --python .venv/bare mxnet==1.9.1 numpy==1.23.5
	@touch $@

# For variants that run in another interpreter: the oldest MXNet that is supported, and PyTorch.
setup-others: .venv/old-mxnet/.installed .venv/torch/.installed

.venv/old-mxnet/.installed: | .venv/.installed
	$(UV) venv --quiet --clear --no-project --python 3.8 .venv/old-mxnet
	$(UV) pip install --quiet --no-config --compile-bytecode --python .venv/old-mxnet mxnet==1.6.0 numpy==1.23.5
	@touch $@

# Without its dependencies, so that CUDA's libraries are never fetched. PIP_INDEX_URL or PIP_FIND_LINKS must lead pip to a
# CPU build, such as those at https://download.pytorch.org/whl/cpu.
.venv/torch/.installed: | .venv/.installed
	$(BIN)/python -m venv --clear .venv/torch
	.venv/torch/bin/pip install --quiet numpy filelock fsspec jinja2 networkx sympy typing-extensions
	.venv/torch/bin/pip install --quiet --no-deps torch==2.13.0
	.venv/torch/bin/python -c "import torch" || { echo "That is no CPU build of PyTorch: see the Makefile." >&2; exit 1; }
	@touch $@

# The CUDA build of MXNet, its libraries, and Horovod with NCCL if that can be built. See docs/gpus.md.
setup-gpu:
	$(if $(MXNET),,@$(CARDS) --refuse-useless-download)
	@$(MAKE) --no-print-directory setup-horovod MXNET=gpu NCCL_FLAGS=--optional

setup-cpu:
	@$(MAKE) --no-print-directory setup MXNET=cpu

check-gpu:
	@test -x $(BIN)/python || { echo "Nothing is installed yet: run make setup-gpu." >&2; exit 1; }
	$(BIN)/python -m bench.system --cuda

# The other build goes first, with all that was built on it. `uv run` and pip put the CPU build on top of the CUDA one.
OTHER_BUILD = $(if $(ON_GPU),$(call installed,mxnet),$(CUDA_BUILD))
INSTALL_AGAIN = $(or $(OTHER_BUILD),$(filter pyproject.toml uv.lock,$?))

.venv/.installed: pyproject.toml uv.lock always
	$(if $(INSTALL_AGAIN),$(INSTALL))
	$(if $(MXNET),@echo $(MXNET) >.venv/.mxnet)

define INSTALL
$(if $(ON_GPU),@test "$$(uname -m)" = x86_64 || { echo "The CUDA build of MXNet exists only for x86-64." >&2; exit 1; })
$(if $(OTHER_BUILD),$(UNINSTALL) mxnet mxnet-cu117 horovod $(if $(ON_GPU),,$$($(BIN)/python -m bench.system --cuda-wheels)))
$(SYNC) --no-dev
$(BIN)/python -m bench.system $(if $(ON_GPU),--cuda)
@touch $@
endef

.venv/.dev: .venv/.installed
	$(SYNC) --extra onnx
	@touch $@

.venv/.onnx: .venv/.installed
	$(SYNC) --no-dev --extra onnx
	@touch $@

# Horovod has no wheel. Building it takes a few minutes, once.
.venv/.horovod: .venv/.installed
	$(if $(ON_GPU),$(NCCL_HOROVOD),$(CPU_HOROVOD))

define CPU_HOROVOD
@command -v $(CXX) >/dev/null || { echo "Horovod needs a C++ compiler: apt-get install g++, or dnf install gcc-c++" >&2; exit 1; }
$(BIN)/python -m bench.system $(SYNC) --no-dev --extra horovod
@touch $@
endef

NCCL_HOROVOD = $(BIN)/python scripts/nccl_horovod.py $(NCCL_FLAGS) $(UV) $@
