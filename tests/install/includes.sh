#!/usr/bin/env bash
# Usage: includes.sh [TREE]
#
# Includes go one way, core <- kernels <- ps <- worker <- the rest, and public headers include only
# the standard library and <gradsum/...>. Within ps they follow ps/layers.txt. A source that
# Highway includes again keeps its names private.
source "$(dirname "$0")/../../scripts/common.sh"
cd "${1:-$root}"

directive='^\s*#\s*include\s*+'
status=0

# forbid RULE PATTERN FOLDER reports the includes that match a Perl pattern.
forbid() {
  local found=0
  grep -rnP "$directive$2" "$3" || found=$?
  if ((found != 1)); then
    echo "FAILED in $3: $1"
    status=1
  fi
}

later='examples|python|benchmarks|tests'
for layer in worker ps kernels core; do
  forbid "includes go one way" "[<\"](gradsum/|(\.\./)+)?($later)/" "$layer"
  if [[ $layer != worker ]]; then
    forbid "the umbrella header includes every layer" '[<"]gradsum/gradsum\.h' "$layer"
  fi
  later+="|$layer"
done
for folder in core kernels ps worker worker/tape; do
  # Only the standard library's headers have neither a folder nor an extension.
  forbid "a public header includes only the standard library and <gradsum/...>" \
    '(?!<[a-z_]+>|<gradsum/)' "$folder/include"
done
lower='' offered=''
while IFS=: read -r folder headers; do
  lower+="|$folder"
  forbid "a folder of ps includes only those above it in ps/layers.txt" \
    "[<\"](\.\./|ps/src/(?!(${lower#|})/))" "ps/src/$folder"
  for header in $headers; do offered+="|src/$folder/$header"; done
done < <(grep -v '^#' ps/layers.txt)
for folder in ps/src/*; do
  if [[ "$lower|" != *"|${folder##*/}|"* ]]; then
    echo "FAILED in $folder: ps/layers.txt does not list it"
    status=1
  fi
done
for folder in worker python/src; do
  forbid "only the headers of ps that ps/layers.txt offers may be included" \
    "[<\"](\.\./)*ps/(?!(${offered#|})[>\"])" "$folder"
done
forbid "an example includes only public headers and its own" '"(?!examples/)' examples
forbid "the worker does not need the tape" '[<"](gradsum|worker)/tape/' worker/src
# Such sources share a namespace. Of two templates with one name there, the linker silently keeps one.
while read -r file; do
  if ! grep -qzP 'HWY_NAMESPACE \{\nnamespace \{\n' "$file"; then
    echo "FAILED in $file: its loops belong in an unnamed namespace"
    status=1
  fi
done < <(grep -rl 'hwy/foreach_target\.h' kernels)
exit $status
