PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check benchmark

demo: $(VENV)/.core
	$(BIN)/beam-shards build pipelines/demo.py --out out --overwrite
	$(BIN)/beam-shards info out/shapes
	$(BIN)/beam-shards show out/shapes --grid out/shapes.png

# mxnet 1.9.1 needs NumPy 1.23, which has no build for a later Python. Elsewhere its tests skip.
MXNET := $(shell $(PYTHON) -c 'import sys, sysconfig; \
	print("$(VENV)/mxnet/.done" * (sys.version_info[:2] == (3, 11) and sysconfig.get_platform() == "linux-x86_64"))')

test: $(VENV)/.dev $(MXNET)
	$(BIN)/pytest -n 2 --dist loadfile

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks --quick

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# PyTorch first, and pinned: left to itself pip takes the newest CUDA build, which is several GB.
# uv installs the rest minutes sooner than pip.
$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install --quiet torch==2.13.0 uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps wids==0.1.11
	touch $@

$(VENV)/mxnet/.done:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet mxnet==1.9.1 numpy==1.23.5 opencv-python-headless==4.10.0.84
	touch $@
