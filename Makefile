PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Tests run PyTorch on the CPU, and compile the Triton kernels without a device. This Triton is the ROCm image's.
TEST_TORCH := torch==2.13.0 triton==3.7.1
# `.ci/run` adds the slow tests, and `make test MARKS=thorough` runs the rest.
MARKS ?= not slow and not thorough
# Many tests mostly wait for servers, so it takes four processes to keep two cores busy.
SIDE_BY_SIDE := --numprocesses 4 --dist loadfile --no-loadscope-reorder
# The tests start hundreds of processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint report engine install install-dev

run: install
	$(BIN)/katafleet run $(ARGS)

test: install
	$(MAKE) --no-print-directory --jobs 2 engine install-dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m '$(MARKS)' $(ARGS)

# The engine is compiled before the tests, or each test process would do that at the same time.
engine: install
	$(BIN)/katafleet bench --backend onnxruntime --seconds 0.1 >/dev/null

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

report: install
	$(BIN)/python benchmarks/report.py $(ARGS)

install: $(VENV)/installed
install-dev: $(VENV)/installed-dev

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed Makefile
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]' $(TEST_TORCH)
	touch $@
