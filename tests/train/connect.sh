#!/usr/bin/env bash
# Usage: connect.sh GRADSUM_TRAIN GRADSUM_SERVER
#
# gradsum-train gives the same bytes on two standalone servers as alone, and keeps its checkpoints
# in their folder.
source "$(dirname "$0")/../../scripts/common.sh"
train=$1 server=$2 data=$root/tests/train/version1
work=$(mktemp -d)
servers=() addresses=()
trap 'kill "${servers[@]}"; wait; rm -rf "$work"' EXIT
cd "$work"
mkdir store
printf 'a secret for this test alone\r\n' >token
unset GRADSUM_TOKEN

for shards in 1 2; do
  touch "log$shards"
  timeout 120 "$server" --listen 127.0.0.1:0 --shards $shards --token-file token \
    --checkpoint store >"log$shards" 2>&1 &
  servers+=($!)
  until address=$(grep -om 1 '127\.0\.0\.1:[0-9]*' "log$shards"); do
    kill -0 $!
    sleep 0.02
  done
  addresses+=("$address")
done

files=(--train "$data/train.csv" --test "$data/test.csv" --model deepfm --epochs 5)
saving=(--checkpoint model --resume)
"$train" "${files[@]}" --predictions alone
"$train" "${files[@]}" "${saving[@]}" --connect "${addresses[0]},${addresses[1]}" \
  --token-file token --predictions connected
cmp alone connected
[[ -d store/model && ! -e model ]]

GRADSUM_TOKEN=$(<token) "$train" --test "$data/test.csv" "${saving[@]}" \
  --connect "${addresses[1]}" --predictions scored
cmp alone scored

if GRADSUM_TOKEN=wrong "$train" "${files[@]}" --connect "${addresses[0]}" 2>refusal; then exit 1; fi
grep token refusal
