PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Tests run PyTorch on the CPU, and compile the Triton kernels without a device.
TEST_TORCH := torch==2.13.0 triton

.PHONY: run test lint report install install-dev

run: install
	$(BIN)/katafleet run $(ARGS)

test: install-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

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
	$(BIN)/python -m pip install --quiet --editable '.[dev]' $(TEST_TORCH)
	touch $@
