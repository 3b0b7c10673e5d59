PYTHON ?= python3
BIN := .venv/bin
REQUIRE_PYTHON := import sys; sys.version_info >= (3, 11) or sys.exit('minigraph needs Python 3.11 \
	or later, but this is %d.%d; choose another, as in: make PYTHON=python3.12' % sys.version_info[:2])

.PHONY: demo test lint benchmark gpu-check wheel wheel-check browser-check pretrained-check

demo: .venv/examples.installed
	$(BIN)/python examples/digits.py

# Each core has a worker already, so BLAS's own threads would only take time from the others.
test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/benchmarks.installed
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/transforms.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/sweep.py

# On a machine with a GPU, where `$(PYTHON)` has CuPy, pytest, PyTorch and JAX. It installs nothing.
# The tests mostly wait for NVIDIA's compiler, so their files run side by side.
GPU_TESTS := $(wildcard tests/gpu/test_*.py) tests/conformance/test_conformance.py
gpu-check:
	printf '%s\n' $(GPU_TESTS) | OMP_NUM_THREADS=1 xargs -n 1 -P 8 $(PYTHON) -m pytest -q --gpu -m gpu
	PYTHONPATH=. $(PYTHON) benchmarks/gpu.py

# Downloads ResNet-18, and compares its logits with PyTorch's. `FLAGS=--gpt2` adds distilgpt2,
# and `FLAGS=--lora` SmolLM2.
pretrained-check: .venv/dev.installed
	$(BIN)/python -m tests.pretrained.check $(FLAGS)

# Our wheel, in `build/dist`, for the two checks below.
wheel:
	@$(PYTHON) -c "$(REQUIRE_PYTHON)"
	rm -rf build
	$(PYTHON) -m venv build/venv
	build/venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir build/dist .

# The wheel must work away from the checkout, with the required packages alone. Then a user's
# programs are type-checked against it; `[nodejs]` saves pyright from downloading Node when it runs.
wheel-check: wheel
	build/venv/bin/python -m pip install --quiet build/dist/*.whl
	build/venv/bin/python -I tests/installed.py
	build/venv/bin/python -m pip install --quiet mypy "pyright[nodejs]"
	build/venv/bin/python -I tests/typing/check.py

# The README's program, the first model and the labs must work in Pyodide, which is Python in
# WebAssembly. This needs Node and npm. The platform is that of the Pyodide in `package.json`.
browser-check: wheel
	build/venv/bin/python -m pip download --quiet --dest build/pyodide --only-binary :all: \
		--platform pyemscripten_2026_0_wasm32 --python-version 3.14 \
		--constraint tests/browser/constraints.txt build/dist/*.whl
	npm ci --prefix tests/browser --ignore-scripts --no-audit --no-fund
	node tests/browser/run.mjs build/pyodide

# Without pip, or with too old a Python, a half-made `.venv` would pass for a whole one next time.
$(BIN)/python:
	@$(PYTHON) -c "$(REQUIRE_PYTHON)"
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.PRECIOUS: .venv/%.installed
.venv/%.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
