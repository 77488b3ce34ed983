PYTHON ?= python3
BIN := .venv/bin
TF1 := .venv/tensorflow-1
OLDEST := .venv/oldest

.PHONY: demo test slow manual oldest oracle lint protos docs bench

demo: .venv/has-test
	$(BIN)/pytest --graphcheck cases/demo/digits.pb

# Each core has a process of its own, so a second thread in each would only wait.
test: .venv/has-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m "not slow and not manual"

slow: .venv/has-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m slow

# The manual's commands that install, download or take long, each with its size cut.
manual: .venv/has-test .venv/has-lint .venv/has-bench
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto -rs -m manual tests/manual

# The cases, and what leans most on other packages, on the oldest versions that pyproject.toml allows.
OLDEST_TESTS ?= cases tests/engines tests/plugin tests/safety/test_after_that_does_not_run.py tests/test_round_trip.py
# The oldest ONNX Runtime refuses that case's original, whose scale broadcasts.
oldest: $(OLDEST)/has-oldest
	$(OLDEST)/bin/pytest -q $(OLDEST_TESTS) -k "not skip_layer_norm_over_two_axes"

# Installs TensorFlow, so that the tests that compare with it are no longer skipped.
oracle: .venv/has-test .venv/has-oracle
	$(BIN)/pytest -q -n auto -m oracle

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python scripts/generate_protos.py --check

protos: .venv/has-lint
	$(BIN)/python scripts/generate_protos.py

docs: .venv/has-test
	$(BIN)/python scripts/generate_docs.py

# The original transform tool needs Python 3.7: make bench PYTHON37=python3.7
bench: .venv/has-bench $(if $(PYTHON37),$(TF1)/has-tensorflow)
	$(BIN)/python -m benchmarks $(ROWS) $(if $(PYTHON37),--tf1-python $(TF1)/bin/python)

$(TF1)/has-tensorflow:
	$(PYTHON37) -m venv $(TF1)
	$(TF1)/bin/python -m pip install --quiet tensorflow==1.15.5 'protobuf<3.21'
	touch $@

$(OLDEST)/has-oldest: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable ".[test]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
