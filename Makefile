PYTHON ?= python3
DEVIGN ?= ../shared/data/devign
GPU_TESTS ?= gpu
BIN := .venv/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

# Many tests start a new Python, which would compile the package again each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-integration test-slow test-installs test-oldest lint reference benchmark gpu

install: .venv/installed

demo: install
	$(BIN)/fedvul demo

test: install
	$(BIN)/pytest $(PARALLEL)

test-integration: install
	$(BIN)/pytest $(PARALLEL) -m "integration and not slow"

test-slow: install
	$(BIN)/pytest -m slow

test-installs: install
	$(BIN)/pytest -m installs

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest $(PARALLEL) -m "not slow and not installs"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python -m docs.generator.pages docs

benchmark: .venv-benchmark/installed
	.venv-benchmark/bin/python -m benchmarks.against_flower $(DEVIGN)

# On a machine with a GPU: the CUDA tests, then fedvul against stock transformers and peft, within eight minutes.
# It reads no data, and installs nothing if either Python has the packages. GPU_FLAGS=--toy tries it on a CPU.
gpu:
	@python=; for one in $(BIN)/python $(PYTHON); do \
		[ -n "$$python" ] || ! $$one -c 'import pytest, peft, fedvul.runtime.lifecycle' 2>/dev/null || python=$$one; \
	done; \
	[ -n "$$python" ] || { $(MAKE) install && python=$(BIN)/python; } || exit; \
	export HF_HUB_OFFLINE=1; \
	timeout 200 $$python -m pytest tests/trainer/test_cuda.py -m '' -k $(GPU_TESTS); tests=$$?; \
	$$python -m benchmarks.gpu --seconds 240 $(GPU_FLAGS) && exit $$tests

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Every `name>=version` of setup.cfg is held at that version.
.venv-oldest/installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^ +([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > .venv-oldest/floors.txt
	.venv-oldest/bin/pip install --quiet --no-compile --constraint .venv-oldest/floors.txt --editable '.[dev]'
	touch $@

# Google's accountant and Flower pin older releases of libraries that fedvul uses, so no one install satisfies all.
# They get an environment of their own and go in first. pip warns when fedvul then upgrades those libraries.
.venv-benchmark/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv-benchmark
	.venv-benchmark/bin/pip install --quiet --constraint constraints.txt 'dp-accounting>=0.6'
	.venv-benchmark/bin/pip install --quiet --constraint constraints.txt 'flwr[simulation]>=1.42,<1.43'
	.venv-benchmark/bin/pip install --quiet --constraint constraints.txt --editable '.[dp]'
	touch $@
