#!/usr/bin/env bash
# Usage: trainer.sh BIN_FOLDER TRIES WAY...
#
# gradsum-train with two workers, three servers and --replicas 2 writes the predictions of an
# undisturbed run, though a server is killed (odd tries) or frozen (even ones) at a random moment.
# A WAY is `ranks`, for servers under mpirun, or `standalone`.
source "$(dirname "$0")/../../scripts/common.sh"
bin=$(realpath "$1") tries=$2
shift 2
work=$(mktemp -d)
servers=()
trap 'kill -KILL "${servers[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"
unset GRADSUM_TOKEN
train=("$bin/gradsum-train" --epochs 3 --dim 8 --threads 1 --timeout 8 --predictions predictions)
mpirun=(timeout 60 "$root/scripts/mpirun-local")

# Each starts the job in the background.
start_ranks() {
  # shellcheck disable=SC2016
  "${mpirun[@]}" --enable-recovery -np 5 \
    sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec "$@"' - \
    "${train[@]}" --servers 3 --transport tcp --replicas 2 >log 2>&1 &
}
start_standalone() {
  local addresses=() address
  for server in 2 3 4; do
    : >"server$server"
    "$bin/gradsum-server" >"server$server" 2>&1 &
    servers+=($!)
    echo $! >"pid$server"
    until address=$(grep -om 1 '127\.0\.0\.1:[0-9]*' "server$server"); do
      kill -0 $!
      sleep 0.01
    done
    disown $!
    addresses+=("$address")
  done
  "${mpirun[@]}" -np 2 "${train[@]}" --replicas 2 \
    --connect "${addresses[0]},${addresses[1]},${addresses[2]}" >log 2>&1 &
}

# await TEXT waits until the job has printed it.
await() {
  until grep -q "$1" log; do
    kill -0 "$job" 2>/dev/null || grep -q "$1" log || { cat log && exit 1; }
    sleep 0.005
  done
}
now_ms() { echo $((${EPOCHREALTIME//[.,]/} / 1000)); }

: >log
"${mpirun[@]}" -np 2 "${train[@]}" >log 2>&1 &
job=$!
await '^workers 2'
start_ms=$(now_ms)
await '^test RMSE'
span_ms=$(($(now_ms) - start_ms + 1))
wait "$job"
mv predictions undisturbed

for way in "$@"; do
  for ((try = 1, misses = 0; try <= tries; )); do
    : >log
    rm -f predictions
    "start_$way"
    job=$!
    await '^workers 2'
    delay_ms=$((RANDOM % span_ms)) victim=$((2 + RANDOM % 3))
    signal=$( ((try % 2)) && echo KILL || echo STOP)
    sleep "${delay_ms}e-3"
    kill -"$signal" "$(<"pid$victim")" || true
    if ! wait "$job" || ! cmp undisturbed predictions; then cat log && exit 1; fi
    kill -KILL "${servers[@]}" 2>/dev/null || true
    servers=()
    # A fault that came after the end does not count.
    if grep -q 'has moved to' log; then
      echo "$way, try $((try++)): SIG$signal to server $((victim - 2)) after $delay_ms ms: the same bytes"
    elif ((++misses > tries + 5)); then
      cat log && exit 1
    fi
  done
done
