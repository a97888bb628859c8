#!/usr/bin/env bash
# Usage: kill_later.sh PATH SECONDS COMMAND...
#
# Runs the command, and ends it with SIGKILL that long after PATH has appeared.
path=$1 seconds=$2
shift 2
"$@" &
child=$!
while [[ ! -e $path && -n $(jobs -r) ]]; do sleep 0.005; done
sleep "$seconds"
if [[ -n $(jobs -r) ]]; then kill -KILL "$child"; fi
wait "$child"
