#!/usr/bin/env bash
# Usage: launch.sh BIN_FOLDER
#
# gradsum-train under a real mpirun: a replicated job's status is true, and a launch that hides it
# or leaves cores idle gets a notice. Also under torchrun's variables, where it has no MPI.
source "$(dirname "$0")/../../scripts/common.sh"
bin=$(realpath "$1")
work=$(mktemp -d)
servers=() addresses=()
trap 'status=$?; ((status == 0)) || cat log; kill "${servers[@]}"; wait; rm -rf "$work"' EXIT
cd "$work"
unset GRADSUM_TOKEN GRADSUM_JOB
data=$root/tests/train/version1
train=("$bin/gradsum-train" --epochs 1 --test "$data/test.csv")
present=(--train "$data/train.csv")
mpirun=(timeout 60 "$root/scripts/mpirun-local")

# expect STATUS COMMAND... runs it with its output in `log`.
expect() {
  local status=0
  "${@:2}" >log 2>&1 || status=$?
  ((status == $1)) || { echo "status $status, not $1: ${*:2}" && exit 1; }
}
# said COUNT TEXT checks how many lines of the log have the text.
said() {
  (($(grep -acF -- "$2" log) == $1)) || { echo "expected $1 line(s) with: $2" && exit 1; }
}

for server in 0 1; do
  : >"server$server"
  timeout 120 "$bin/gradsum-server" >"server$server" 2>&1 &
  servers+=($!)
  until address=$(grep -om 1 '127\.0\.0\.1:[0-9]*' "server$server"); do
    kill -0 $!
    sleep 0.01
  done
  addresses+=("$address")
done
replicated=(--replicas 2 --connect "${addresses[0]},${addresses[1]}")

expect 0 "${mpirun[@]}" -np 2 "${train[@]}" "${replicated[@]}" "${present[@]}" --predictions mpi
said 0 --enable-recovery
said 0 --bind-to
expect 1 "${mpirun[@]}" -np 2 "${train[@]}" "${replicated[@]}" --train missing
expect 0 "${mpirun[@]}" --enable-recovery -np 3 "${train[@]}" "${present[@]}" --servers 2 \
  --transport tcp --replicas 2
said 1 'may exit with status 0'

if (($(nproc) > 1)); then
  processor=$(grep -oP 'Cpus_allowed_list:\s*\K[0-9]+' /proc/self/status)
  expect 0 "${mpirun[@]}" -np 1 taskset -c "$processor" "${train[@]}" "${present[@]}"
  said 1 '--bind-to none'
fi

# Open MPI 5 has no "plm isolated". This mpirun only gives that version, and repeats its arguments.
printf '#!/bin/sh\necho "mpirun (Open MPI) 5.0.11 $*"\n' >mpirun5
chmod +x mpirun5
MPIEXEC=./mpirun5 expect 0 "${mpirun[@]}" -np 1 program
said 1 '-np 1 program'
said 0 isolated

torchrun=(timeout 60 env WORLD_SIZE=2 TORCHELASTIC_RUN_ID=a MASTER_ADDR=localhost MASTER_PORT=1)
expect 0 "${torchrun[@]}" RANK=0 "$bin/gradsum-train" --help
said 1 Usage:
expect 0 "${torchrun[@]}" RANK=1 "$bin/gradsum-train" --help
said 0 Usage:
"${torchrun[@]}" RANK=1 "${train[@]}" "${replicated[@]}" "${present[@]}" --predictions relayed &
expect 0 "${torchrun[@]}" RANK=0 "${train[@]}" "${replicated[@]}" "${present[@]}" \
  --predictions relayed
wait $!
cmp mpi relayed
