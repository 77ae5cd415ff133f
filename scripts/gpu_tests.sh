#!/usr/bin/env bash
# Runs every test that needs a GPU, side by side. It builds and installs nothing; ./run test --gpu does that first.
set -euo pipefail
cd "$(dirname "$0")/.."

usage() {
    cat <<'END'
Usage: scripts/gpu_tests.sh [PATTERN]...

Runs the jobs whose names match a pattern, such as 'racecheck-nms-*', or else all of them:
c-FAMILY, memcheck-FAMILY-N, racecheck-FAMILY-N, python, faults and soak.

  KILN_BUILD        a folder with bin/, lib/ and include/ (default: build). Of bin/ it needs kilnd, kiln,
                    kilnd_faulty, kiln_soak, kiln_example_cuda_tensor and test_{nms,loss,radon,conv}.
  KILN_PYTHON       a Python with pytest, pytest-xdist and PyTorch for CUDA (default: build/venv/bin/python)
  KILN_LOGS         the folder for each job's output (default: $KILN_BUILD/gpu-tests)
  KILN_JOB_SECONDS  a job that takes longer fails (default: 300)
END
}

# job NAME COMMAND... starts the command if NAME was asked for, and prints its outcome when it ends.
job() {
    local name=$1 pattern
    shift
    for pattern in "${patterns[@]}"; do
        # shellcheck disable=SC2053
        if [[ $name == $pattern ]]; then
            run_job "$name" "$@" &
            started+=($!)
            return
        fi
    done
}

run_job() {
    local name=$1 log=$logs/$1.log status=0
    shift
    timeout --kill-after=10 "${KILN_JOB_SECONDS:-300}" "$@" >"$log" 2>&1 || status=$?
    case $status in
    0) echo "$name: passed at $SECONDS s" ;;
    124) echo "$name: FAILED, out of time at $SECONDS s; see $log" ;;
    *) printf '%s\n' "$(tail -n 15 "$log" | cut -c -200)" "$name: FAILED with status $status at $SECONDS s; see $log" ;;
    esac
    return $status
}

# sanitize TOOL FAMILY PERCENT SHARDS shares a family's tests among that many processes.
sanitize() {
    local shard
    for ((shard = 1; shard <= $4; shard++)); do
        job "$1-$2-$shard" env KILN_SHARD="$shard/$4" compute-sanitizer --tool "$1" --error-exitcode 1 \
            "$bin/test_$2" cuda "$3"
    done
}

[[ ${1:-} != -* ]] || { usage && exit 2; }
patterns=("${@:-*}")
KILN_BUILD=$(realpath "${KILN_BUILD:-build}")
bin=$KILN_BUILD/bin
logs=${KILN_LOGS:-$KILN_BUILD/gpu-tests}
pytest=("${KILN_PYTHON:-build/venv/bin/python}" -m pytest -q -p no:cacheprovider)
mkdir -p "$logs"
rm -f "$logs"/{python,faults}.log
# A build that was made elsewhere cannot find libkiln by its run path.
export LD_LIBRARY_PATH=$KILN_BUILD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export KILN_BUILD KILN_REQUIRE_GPU=1 OMP_NUM_THREADS=1 PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

started=()
job python "${pytest[@]}" -n $((($(nproc) + 1) / 2)) -m gpu --ignore tests/system
job faults "${pytest[@]}" tests/system/faulty
job soak "$bin/kiln_soak" --requests 20000 "$bin/kilnd" --backend cuda
for family in nms loss radon conv; do
    job "c-$family" "$bin/test_$family" cuda 100
    sanitize memcheck $family 3 1
done
sanitize racecheck nms 1 4
sanitize racecheck loss 1 2
sanitize racecheck radon 1 1
sanitize racecheck conv 1 1
[ ${#started[@]} -gt 0 ] || { usage && exit 2; }

failed=0
for process in "${started[@]}"; do
    wait "$process" || failed=$((failed + 1))
done
# The tests that were skipped, as for want of a peer, are named, so that a pass is not taken to cover them.
grep -sh -e '^SKIPPED' -e ' passed.* in ' "$logs"/{python,faults}.log | cut -c -200 || true
echo "$failed of ${#started[@]} jobs failed, in $SECONDS s"
[ $failed = 0 ]
