# `make bench` and `make test` install what they need. ARGS goes to matchbench, or to pytest.
PYTHON ?= python3
UV = "$$($(PYTHON) scripts/find_uv.py)"
BIN = .venv/bin
SYNC = $(UV) sync --frozen --inexact

.PHONY: bench bench-distributed failures test test-fast lint format setup setup-horovod

bench: setup
	$(BIN)/matchbench run $(SUITE) $(ARGS)

bench-distributed: setup-horovod
	$(BIN)/matchbench run jobs/distributed.toml $(ARGS)

failures: setup
	$(BIN)/matchbench run jobs/known-failures.toml $(ARGS)

test: setup-horovod .venv/.dev
	$(BIN)/pytest -n 2 --dist loadscope $(ARGS)

test-fast: .venv/.dev
	$(BIN)/pytest -m "not real" $(ARGS)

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

.venv/.installed: pyproject.toml uv.lock
	$(SYNC) --no-dev
	$(BIN)/python -m bench.system
	@touch $@

.venv/.dev: .venv/.installed
	$(SYNC)
	@touch $@

# Horovod has no wheel. Building it takes a few minutes, once.
.venv/.horovod: .venv/.installed
	@command -v $(CXX) >/dev/null || { echo "Horovod needs a C++ compiler: apt-get install g++, or dnf install gcc-c++" >&2; exit 1; }
	$(BIN)/python -m bench.system $(SYNC) --no-dev --extra horovod
	@touch $@
