PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find csrc tests/native -type f)

.PHONY: demo test test-native lint format bench scores install soak soak-tsan fuzz test-arm wheel
install: $(VENV)/.pyrl

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"

# One marker for each dependency group. The first brings the pinned torch, which the rest accept.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --group dev
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench $(VENV)/.wheel: $(VENV)/.%: $(VENV)/.dev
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
	$(BIN)/lint-imports --no-cache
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

soak: install
	$(BIN)/python scripts/soak.py threads 1e8
	$(BIN)/python scripts/soak.py kills 200
	$(BIN)/python scripts/soak.py headers 1e5

# The extension is built apart. With -S, the editable install's import hook is not loaded.
soak-tsan: install
	$(BIN)/python -m pip install -q --no-build-isolation --no-deps --upgrade --target build/tsan/site \
		-Cbuild-dir=build/tsan/cmake -Cinstall.strip=false -Ccmake.define.PYRL_CUDA=OFF \
		-Ccmake.define.PYRL_SANITIZE=thread .
	PYTHONPATH=build/tsan/site:$$(echo $(VENV)/lib/*/site-packages) TSAN_OPTIONS=halt_on_error=1 \
		setarch -R env LD_PRELOAD=$$($(CXX) -print-file-name=libtsan.so) $(BIN)/python -S scripts/soak.py threads 2e6

CLANG ?= clang++
fuzz: $(VENV)/.dev
	CXX=$(CLANG) $(BIN)/cmake -S . -B build/fuzz -DPYRL_FUZZER=ON -DPYRL_SANITIZE=address,undefined
	$(BIN)/cmake --build build/fuzz --parallel 2
	mkdir -p build/fuzz/corpus
	cd build/fuzz && ./fuzz_snapshot corpus -max_total_time=180 -verbosity=0 -print_final_stats=1

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm: $(VENV)/.dev
	CXX=aarch64-linux-gnu-g++ $(BIN)/cmake -S . -B build/arm -DPYRL_NATIVE_TESTS=ON \
		-DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
	$(BIN)/cmake --build build/arm --parallel 2
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/native_tests

# From the sdist, for this machine's C library. cibuildwheel makes the portable ones.
wheel: $(VENV)/.wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
