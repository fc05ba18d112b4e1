# Each goal sets up the virtual environment that it needs.
PYTHON ?= python3
WORKERS ?= auto
VENV := .venv
BIN := $(VENV)/bin

ELSEWHERE := test-zig test-arm test-windows test-oldest test-newest

.PHONY: demo test test-torch $(ELSEWHERE) lint generated reproduce bench soak

demo: $(VENV)/has-base
	$(BIN)/dynamold derive examples/xor.py
	$(BIN)/python examples/xor.py

# It ends with the reason for each skip. For another order: make test WORKERS=1 ARGS=--reverse-files
test: $(VENV)/has-dev
	$(BIN)/pytest -n $(WORKERS) --maxprocesses 8 --dist loadfile -r fEs $(ARGS)

# PyTorch takes several GB, so `make test` skips these tests unless it is there already.
test-torch: $(VENV)/has-dev $(VENV)/has-torch
	$(BIN)/pytest -r fEs tests/runtime/interop/test_torch_layer.py tests/docs/test_docs.py -k "torch or interop" $(ARGS)

# These test the built wheel with another compiler, platform or set of versions. They are too slow for CI.
# docs/guides/install.md says what each needs. To choose the tests: make test-arm ARGS=tests/platforms/smoke.py
$(ELSEWHERE): test-%:
	PYTHON=$(PYTHON) tests/platforms/run.sh $* $(ARGS)

# mypy needs the package under its own name, and the checkout's folder may have any.
lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VENV)/typed && ln -sfn "$(CURDIR)" $(VENV)/typed/dynamold
	cd $(VENV)/typed && ../bin/mypy --config-file dynamold/pyproject.toml -p dynamold

generated: $(VENV)/has-base
	$(BIN)/python generated/refresh.py

reproduce: $(VENV)/has-base
	$(BIN)/python experiments/reproduce.py

# PETAB names a folder of PEtab problems to time beside AMICI.
bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/run.py $(PETAB)

# Every test, with its longer and further cases.
soak: $(VENV)/has-dev
	$(BIN)/pytest -n auto --soak $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/has-base
