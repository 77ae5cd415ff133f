#!/usr/bin/env bash
# Runs every test that needs a GPU. It builds and installs nothing; ./run test --gpu does that first.
set -euo pipefail
cd "$(dirname "$0")/.."

usage() {
    cat <<'END'
Usage: scripts/gpu_tests.sh [PATTERN]...

Runs the jobs whose names match a pattern, such as 'racecheck-nms-*', or else all of them:
python, faults, soak, embedded, memcheck-embedded, memcheck-daemon, racecheck-daemon, and for each family of
operators and each of the ways `cuda` and `whole`, c-FAMILY-WAY-N, memcheck-FAMILY-WAY-N and racecheck-FAMILY-WAY-N.

  KILN_BUILD        a folder with bin/, lib/, python/ and include/ (default: build). Of bin/ it needs kilnd, kiln,
                    kilnd_faulty, kiln_soak, kiln_example_cuda_{tensor,graph}, test_embedded_cuda and
                    test_{nms,loss,radon,conv}.
  KILN_PYTHON       a Python with pytest, pytest-xdist and PyTorch for CUDA (default: build/venv/bin/python)
  KILN_LOGS         the folder for each job's output (default: $KILN_BUILD/gpu-tests)
  KILN_JOB_SECONDS  a job that takes longer fails (default: 1800, since racecheck takes minutes over one test of NMS)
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
            running+=($!)
            started=$((started + 1))
            return
        fi
    done
}

run_job() {
    local name=$1 log=$logs/$1.log status=0
    shift
    timeout --kill-after=10 "${KILN_JOB_SECONDS:-1800}" "$@" >"$log" 2>&1 || status=$?
    case $status in
    0) echo "$name: passed at $SECONDS s" ;;
    124) echo "$name: FAILED, out of time at $SECONDS s; see $log" ;;
    *) printf '%s\n' "$(tail -n 15 "$log" | cut -c -200)" "$name: FAILED with status $status at $SECONDS s; see $log" ;;
    esac
    return $status
}

# Processes take turns on a GPU, so jobs run in stages. All at once they would take longer.
end_stage() {
    local process
    for process in "${running[@]}"; do
        wait "$process" || failed=$((failed + 1))
    done
    running=()
}

# shards TOOL FAMILY WAY PERCENT SHARDS shares a family's tests among that many processes. The tool `c` is none.
shards() {
    local shard tool=()
    [ "$1" = c ] || tool=(compute-sanitizer --tool "$1" --error-exitcode 1)
    for ((shard = 1; shard <= $5; shard++)); do
        job "$1-$2-$3-$shard" env KILN_SHARD="$shard/$5" "${tool[@]}" "$bin/test_$2" "$3" "$4"
    done
}

# sanitize_daemon TOOL runs the daemon under it, for the operators whose references are in Python alone.
# Some tests compare with a daemon on the CPU, which never starts CUDA, and the tool must not give up on it.
sanitize_daemon() {
    job "$1-daemon" env KILN_DAEMON_PREFIX="compute-sanitizer --tool $1 --error-exitcode 1 --require-cuda-init no --launch-timeout 0" \
        "${pytest[@]}" -n 6 -m "gpu and not embedded" -k "not long and not device" tests/daemon/test_{nms_steps,masks,loss_topologies,tdt,decode}.py
}

[[ ${1:-} != -* ]] || { usage && exit 2; }
patterns=("${@:-*}")
KILN_BUILD=$(realpath "${KILN_BUILD:-build}")
bin=$KILN_BUILD/bin
logs=${KILN_LOGS:-$KILN_BUILD/gpu-tests}
pytest=("${KILN_PYTHON:-build/venv/bin/python}" -m pytest -q -p no:cacheprovider)
# This comes before OMP_NUM_THREADS is set, which nproc obeys.
workers=$(((7 * $(nproc) + 7) / 8))
mkdir -p "$logs"
rm -f "$logs"/{python,faults}.log
# A build that was made elsewhere cannot find libkiln by its run path.
export LD_LIBRARY_PATH=$KILN_BUILD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export KILN_BUILD KILN_REQUIRE_GPU=1 OMP_NUM_THREADS=1 PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

running=() started=0 failed=0
job embedded "$bin/test_embedded_cuda"
end_stage
job python "${pytest[@]}" -n $workers --dist worksteal -m gpu --ignore tests/system
end_stage
job faults "${pytest[@]}" tests/system/faulty
job soak "$bin/kiln_soak" --requests 300000 "$bin/kilnd" --backend cuda
for way in cuda whole; do
    shards c nms $way 100 3
    shards c conv $way 100 2
    shards c loss $way 100 1
    shards c radon $way 100 1
done
end_stage
# Some of the test's CUDA calls are meant to fail, and a stream that is held back would hang the tool.
job memcheck-embedded env KILN_SKIP_TESTS='*_held_*' compute-sanitizer --report-api-errors no \
    --track-stream-ordered-races all --error-exitcode 1 "$bin/test_embedded_cuda" 100
sanitize_daemon memcheck
for way in cuda whole; do
    shards memcheck nms $way 3 2
    for family in loss radon conv; do
        shards memcheck $family $way 3 1
    done
done
end_stage
sanitize_daemon racecheck
for way in cuda whole; do
    shards racecheck nms $way 1 4
    shards racecheck loss $way 1 2
    shards racecheck radon $way 1 1
    shards racecheck conv $way 1 2
done
end_stage
[ $started -gt 0 ] || { usage && exit 2; }

# The tests that were skipped, as for want of a peer, are named, so that a pass is not taken to cover them.
grep -sh -e '^SKIPPED' -e ' passed.* in ' "$logs"/{python,faults}.log | cut -c -200 || true
echo "$failed of $started jobs failed, in $SECONDS s"
[ $failed = 0 ]
