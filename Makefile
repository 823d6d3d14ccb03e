PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv

.PHONY: demo test lint wheel libraries lock index

demo: .venv/.ready
	$(BIN)/thinflow predict examples/iris/model examples/iris/flowers.csv
	$(BIN)/thinflow run examples/iris/train.py build/iris

test: .venv/.ready
	$(BIN)/python -m pytest -q -n auto --dist loadfile

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the wheel and a git checkout, each into a clean environment, and predicts with both.
wheel: .venv/.ready
	UV=$(abspath $(UV)) bash .ci/check-install

# Installs Keras 2, Hub and TensorFlow Probability into a clean, linked environment, and runs them.
libraries: .venv/.ready
	UV=$(abspath $(UV)) bash .ci/check-link

index: .venv/.ready
	$(BIN)/python tools/index.py

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra all --group dev pyproject.toml --output-file requirements.txt

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.ready: requirements.txt pyproject.toml | $(UV)
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	# Its requirement `tensorflow` would be a second copy of the oracle, which is tensorflow-cpu.
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps tf-keras==2.22.0
	touch $@
