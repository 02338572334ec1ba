PYTHON ?= python3
DEVIGN ?= ../shared/data/devign
BIN := .venv/bin

.PHONY: install demo test test-slow lint benchmark gpu

install: .venv/installed

demo: install
	$(BIN)/fedvul demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv-benchmark/installed
	.venv-benchmark/bin/python -m benchmarks.against_flower $(DEVIGN)

# On a machine with a GPU: the CUDA tests, then fedvul against stock transformers and peft on that card.
gpu: install
	$(BIN)/pytest tests/trainer/test_cuda.py
	$(BIN)/python -m benchmarks.against_stock --gpu $(DEVIGN)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Flower pins older releases of libraries that fedvul uses, so it gets an environment of its own.
.venv-benchmark/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv-benchmark
	.venv-benchmark/bin/pip install --quiet --constraint constraints.txt --editable '.[benchmark]'
	touch $@
