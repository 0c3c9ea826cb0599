PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find csrc tests/native -type f)

.PHONY: demo test test-native lint format bench scores install
install: $(VENV)/.pyrl

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"

# One marker for each dependency group. The first brings the pinned torch, which the rest accept.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --group dev
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.dev
	$(BIN)/python -m pip install -q --group $*
	touch $@

$(VENV)/.pyrl: $(VENV)/.dev CMakeLists.txt $(filter csrc/%,$(NATIVE))
	$(BIN)/python -m pip install -q --no-build-isolation -Cbuild-dir=build/dev -e .
	touch $@

demo: install
	$(BIN)/pyrl train dqn CartPole-v1 --seed 0

test: install test-native $(VENV)/.test
	$(BIN)/pytest -q

test-native: $(VENV)/.dev
	$(BIN)/cmake -S . -B build/sanitized -DPYRL_NATIVE_TESTS=ON -DPYRL_SANITIZE=address,undefined
	$(BIN)/cmake --build build/sanitized --parallel 2
	for tests in build/sanitized/*_tests; do $$tests || exit; done

lint: install $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.lint
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .
	$(BIN)/clang-format -i $(NATIVE)

AVX2_ONLY := PYRL_SIMD=avx2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
	ONEDNN_MAX_CPU_ISA=AVX2 OPENBLAS_CORETYPE=Haswell FAISS_OPT_LEVEL=avx2 FAISS_SIMD_LEVEL=AVX2 \
	XLA_FLAGS=--xla_cpu_max_isa=AVX2 NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR"

# Pass pytest options in ARGS, such as ARGS="-k gae". SIMD=avx2 holds every library to AVX2.
bench: install $(VENV)/.test $(VENV)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(if $(filter avx2,$(SIMD)),$(AVX2_ONLY)) \
		$(BIN)/pytest -q bench --keep $(ARGS)
	$(BIN)/python bench/page.py

# Pass options of bench/scores.py in ARGS, such as ARGS="--only CartPole".
scores: install $(VENV)/.test $(VENV)/.bench
	$(BIN)/python bench/scores.py $(ARGS)
