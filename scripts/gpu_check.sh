#!/usr/bin/env bash
# Builds pyrl for this machine's GPU, then tests, sanitizes and benchmarks it, with no network.
#
# Usage: scripts/gpu_check.sh [test] [sanitize] [bench]     (all three by default)
# Needs nvcc, and a python3 with torch, pytest, pytest-xdist, pytest-benchmark, hypothesis, scipy,
# scikit-build-core and pybind11. Wheels in $WHEELS (default .whl) supply what else is missing.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install() { python3 -m pip install -q --no-index --no-deps --no-build-isolation --target "$work" "$@"; }

cd "$root"
if compgen -G "${WHEELS:-.whl}/*.whl" >/dev/null; then install "${WHEELS:-.whl}"/*.whl || exit; fi
CUDAARCHS=native install -Ccmake.define.PYRL_CUDA=ON . || exit
# Away from the checkout, whose pyrl/ has no extension and would hide the installed one.
cp -r bench docs examples tests README.md pyproject.toml "$work"
cd "$work"
export PYTHONPATH=$work PYTHONUNBUFFERED=1
python3 -m pyrl info

# A short list of tests that launches every kernel.
each_kernel="same_batches or refusal_is or (cuda and (definition or many_tensors or 16_bit or brute_force"
each_kernel+=" or (many_steps and 600.0-dtype0) or row_after_an_end))"
status=0
for stage in ${@:-test sanitize bench}; do
  case $stage in
    test)
      OMP_NUM_THREADS=1 python3 -m pytest -q -n 8 --tb=short --ignore tests/adapters \
        -k "not example" || status=1 ;;
    sanitize)
      # Without torch's pool, every tensor is an allocation of its own and overruns show.
      for tool in memcheck racecheck; do
        PYTORCH_NO_CUDA_MEMORY_CACHING=1 timeout 150 compute-sanitizer --tool $tool \
          --kernel-name kns=pyrl --report-api-errors no --error-exitcode 1 \
          python3 -m pytest -q -k "$each_kernel" --ignore tests/adapters >"$tool.log" 2>&1 || touch failed &
      done
      wait
      tail -n 15 memcheck.log racecheck.log
      [ ! -e failed ] || status=1 ;;
    bench) python3 -m pytest -q --tb=short bench/test_cuda.py || status=1 ;;
    *) echo "unknown stage: $stage" >&2; exit 2 ;;
  esac
done
exit $status
