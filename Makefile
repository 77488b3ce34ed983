PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test oracle lint protos docs bench

demo: .venv/has-test
	$(BIN)/pytest --graphcheck cases/demo/digits.pb

test: .venv/has-test
	$(BIN)/pytest -q -n auto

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

bench: .venv/has-bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
