# Each target installs what it needs into $(VENV). `make run ARGS="--device cpu"` passes options on.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
QUICK = -m "not slow" --ignore tests/peers

# 12, 13, or empty without an NVIDIA driver. CUDA 13 needs driver 580 and compute capability 7.5.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, 'NR == 1 && $$1 + 0 > 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? 13 : 12) }')
RUN_EXTRAS := examples $(addprefix cuda,$(CUDA))
ifneq ($(CUDA),)
TEST_EXTRAS := test cuda$(CUDA) numba-cuda$(filter 12,$(CUDA))
else ifeq ($(shell uname -s),Linux)
TEST_EXTRAS := test cuda-on-host numba-cuda
else
TEST_EXTRAS := test
endif

# $(call installed,a b) is a file whose making installs the extras a and b.
comma := ,
installed = $(VENV)/installed-$(subst $() ,+,$(strip $(1)))

.PHONY: run test test-peers lint test-slow test-builds test-versions test-all bench report

run: $(call installed,$(RUN_EXTRAS))
	$(BIN)/python examples/sentiment/train.py $(ARGS)

test: $(call installed,$(TEST_EXTRAS))
	$(PYTEST) $(QUICK) $(ARGS)

test-peers: $(call installed,$(TEST_EXTRAS) peers)
	$(PYTEST) -m "not slow" tests/peers $(ARGS)

lint: $(call installed,$(TEST_EXTRAS))
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/sentiment

# Other builds of the CPU kernels, each with a cache of its own.
ON_CPU = $(PYTEST) $(QUICK) -k "not cuda"
GENERIC = NUMBA_CACHE_DIR=$(CURDIR)/build/numba/generic NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=
AVX2 = NUMBA_CACHE_DIR=$(CURDIR)/build/numba/avx2 NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma

test-all: test test-peers test-slow test-builds test-versions

# They include a run of the CUDA kernels under the address and undefined-behaviour sanitizers.
test-slow: $(call installed,$(TEST_EXTRAS) peers)
	$(PYTEST) -m slow $(ARGS)

test-builds: $(call installed,$(TEST_EXTRAS))
	NUMBA_CACHE_DIR=$(CURDIR)/build/numba/boundscheck NUMBA_BOUNDSCHECK=1 $(ON_CPU)
	$(GENERIC) NUMBA_NUM_THREADS=1 $(ON_CPU)
	$(GENERIC) NUMBA_NUM_THREADS=2 $(ON_CPU)
ifeq ($(shell uname -m),x86_64)
	$(AVX2) NUMBA_NUM_THREADS=1 $(ON_CPU)
	$(AVX2) NUMBA_NUM_THREADS=2 $(ON_CPU)
endif

# The oldest and the newest Python, NumPy and Numba that setup.cfg allows.
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.15
WITHOUT_CUDA = CI= TEST_EXTRAS=test ARGS='-k "not cuda" --ignore tests/cuda'
test-versions:
	$(MAKE) test $(WITHOUT_CUDA) VENV=.venv-oldest PYTHON=$(OLDEST_PYTHON) PINS="numpy==2.0.0 numba==0.62.0"
	$(MAKE) test $(WITHOUT_CUDA) VENV=.venv-newest PYTHON=$(NEWEST_PYTHON)

bench: $(call installed,$(TEST_EXTRAS) peers)
	$(BIN)/python -m pytest benchmarks $(ARGS)

report: $(call installed,$(TEST_EXTRAS))
	$(BIN)/python benchmarks/gpu_report.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$(subst +,$(comma),$*)]" $(PINS)
	touch $@
