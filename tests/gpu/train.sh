#!/usr/bin/env bash
# Usage: train.sh GRADSUM_TRAIN
#
# Trains both models on the GPU with an embedded server, and holds the predictions against the
# processor's. Exits with 77 where the program says that it has no GPU.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

awk 'BEGIN { for (i = 0; i < 600; ++i) print "u" i % 37 "," "i" i % 23 "," 1 + (i % 37 + i % 23) % 5 }' \
  >"$folder/ratings.csv"

for settings in "fm --dim 4" "fm --dim 0" "deepfm --dim 4" "deepfm --dim 4 --dense allreduce"; do
  for device in cpu cuda; do
    # shellcheck disable=SC2086  # The settings are several words.
    if ! "$1" --train "$folder/ratings.csv" --test "$folder/ratings.csv" --epochs 2 --batch 64 \
      --validation 0 --model $settings --device $device --predictions "$folder/$device" \
      >"$folder/log" 2>&1; then
      cat "$folder/log"
      if grep -qE 'no usable GPU|has no CUDA' "$folder/log"; then exit 77; fi
      exit 1
    fi
  done
  paste "$folder/cpu" "$folder/cuda" | awk -v settings="$settings" '
    NF == 2 && $1 - $2 < 1e-4 && $2 - $1 < 1e-4 { ++close_enough }
    END { print settings ": " close_enough + 0 " of 600 predictions agree"; exit close_enough != 600 }'
done
