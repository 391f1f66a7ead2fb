PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-install test-trainers test-oldest lint docs

run: .venv/installed
	$(BIN)/python app.py $(ARGS)

test: .venv/installed
	$(BIN)/pytest $(ARGS)

test-install: .venv/installed
	$(BIN)/pytest -m install

test-trainers: .venv/installed
	$(BIN)/pytest -m trainers $(ARGS)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/make_tables.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@

# Each dependency is pinned to its lower bound.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	sed 's/>=/==/' requirements.txt > .venv-oldest/oldest.txt
	echo 'pyarrow<22' >> .venv-oldest/oldest.txt  # a later one needs NumPy 2
	.venv-oldest/bin/pip install -e ".[dev]" -c .venv-oldest/oldest.txt
	touch $@
