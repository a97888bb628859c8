# shellcheck shell=bash
# The system packages that gradsum needs, by their Debian and Ubuntu names.

declare -rA packages=(
  [library]="g++ cmake ninja-build ccache pkg-config libopenmpi-dev openmpi-bin libhwy-dev
             libfmt-dev libdnnl-dev nlohmann-json3-dev libxxhash-dev libboost-dev libssl-dev
             liburing-dev"
  [programs]="libcli11-dev libcsv-dev zlib1g-dev libzstd-dev prometheus-cpp-dev"
  [tests]="libgtest-dev libgmock-dev git iproute2 openssl zstd"
  [fuzz]="clang-22 libclang-rt-22-dev llvm-22"
  [python]="python3-dev python3-venv"
  [lint]="clang-format clang-tidy-22 clang-22 shellcheck python3-venv git librocksdb-dev"
)

is_installed() {
  # Any version of Boost will do, and installing the default one would remove another.
  if [[ $1 == libboost-dev && -e /usr/include/boost/asio.hpp ]]; then return; fi
  dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# install_packages GROUP...
# Where it cannot install, it names the packages and succeeds: they may be there by other means.
install_packages() {
  local group package wanted=() missing=() as_root=()
  for group in "$@"; do
    for package in ${packages[$group]}; do wanted+=("$package"); done
  done
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "gradsum needs this system's equivalents of these Debian packages: ${wanted[*]}" >&2
    return
  fi

  for package in "${wanted[@]}"; do is_installed "$package" || missing+=("$package"); done
  if ((${#missing[@]} == 0)); then return; fi
  echo "Missing packages: ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null || ! sudo true; then
      echo "Going on without them. To install them, as root: apt-get install ${missing[*]}" >&2
      return
    fi
    as_root=(sudo)
  fi

  echo "Installing them with apt-get." >&2
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=300)
  # One unreachable source fails the update, though the others may hold all that is needed.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" </dev/null >&2
}
