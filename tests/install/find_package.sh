#!/usr/bin/env bash
# Usage: find_package.sh BUILD_DIR CONFIG
#
# The installed package works after it has been moved, with no help from the checkout.
source "$(dirname "$0")/consumer.sh"

"$CMAKE" --install "$1" --config "$2" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/moved"
if grep -rIF -e "$root/" -e "$1/" -e "$work/first" "$work/moved"; then
  fail "the package names the folders it came from"
fi

build_project installed -DCMAKE_PREFIX_PATH="$work/moved"
grep -q "^gradsum_DIR:PATH=$work/moved/" "$work/build/CMakeCache.txt" ||
  fail "another gradsum was found"
run_example
