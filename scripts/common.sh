# shellcheck shell=bash
# What the scripts share. Sourcing it sets `root` to the checkout.

set -euo pipefail
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
source "$root/scripts/packages.sh"
# With paths relative to it, a build of another copy of the sources finds this one's objects.
export CCACHE_BASEDIR=$root

# A script's opening comment is its help text.
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  sed -nE '2,/^[^#]/ s/^# ?//p' "$0"
  exit
fi

# choose_preset [PRESET] [CMAKE_OPTION...] sets `preset` and `cmake_options`.
choose_preset() {
  preset=release
  if [[ ${1:--} != -* ]]; then
    preset=$1
    shift
  fi
  cmake_options=("$@")
}

# configure CMAKE_ARGUMENT...
configure() {
  # As a default, not in the presets: a folder that was configured for Make keeps working.
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  cmake -S "$root" --log-level=WARNING "$@" >/dev/null
}

# build CMAKE_OPTION... builds the chosen preset, or only its `targets`. The user's options win over
# these.
targets=()
build() {
  cd "$root"
  configure --preset "$preset" "$@" "${cmake_options[@]}"
  cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    "${targets[@]/#/--target=}"
}
