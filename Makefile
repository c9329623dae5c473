PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Tests run PyTorch on the CPU, and compile the Triton kernels without a device.
TEST_TORCH := torch==2.13.0 triton
# The cluster tests come first and mostly wait, so a third process keeps two cores busy.
SIDE_BY_SIDE := --numprocesses 3 --dist loadfile --no-loadscope-reorder
# The tests start hundreds of processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint report install install-dev

run: install
	$(BIN)/katafleet run $(ARGS)

# The engine is compiled first, or each test process would do that at the same time.
test: install-dev
	$(BIN)/katafleet bench --seconds 0.1 >/dev/null
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) $(ARGS)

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
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed Makefile
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]' $(TEST_TORCH)
	touch $@
