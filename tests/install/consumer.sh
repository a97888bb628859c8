# shellcheck shell=bash
# What the tests that build a user's project share. CTest sets CMAKE, the compiler, the generator
# and MPIEXEC, which is empty in a build without MPI.

source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
# Lets ccache recognise the same sources in the next run's folder.
export CCACHE_BASEDIR=$work

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

build=$work/build

# configure_project FOLDER CMAKE_OPTION... configures a copy of the project, outside the checkout.
configure_project() {
  mkdir -p "$work/project"
  cp -pu "$root/tests/install/example.cc" "$root/tests/install/$1"/* "$work/project"
  shift
  "$CMAKE" -S "$work/project" -B "$build" --log-level=WARNING "$@"
}

build_project() {
  configure_project "$@"
  "$CMAKE" --build "$build" --parallel "$(nproc)"
}

# expect_correct WORKERS [LAUNCHER...]
expect_correct() {
  local workers=$1 output
  shift
  output=$(timeout --kill-after=5 120 "$@" "$build/example" "$workers")
  [[ $(grep -cx correct <<<"$output") == "$workers" ]] ||
    fail "expected 'correct' from $workers worker(s), got: $output"
}

run_example() {
  expect_correct 1
  if [[ -n $MPIEXEC ]]; then expect_correct 2 "$root/scripts/mpirun-local" -np 3; fi
}
