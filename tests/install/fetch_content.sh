#!/usr/bin/env bash
# Usage: fetch_content.sh [CMAKE_OPTION...]
#
# A project fetches gradsum from a git URL and builds it as a part of itself, as if the
# machine had no MPI, CUDA or oneDNN. Given the options of a finished build, ccache has most of the
# objects.
source "$(dirname "$0")/consumer.sh"

# A repository of the working tree, so that uncommitted changes are tested too. The variables would
# point git at the checkout's own index if this ran from a hook.
unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
git init --quiet --bare --initial-branch=main "$work/gradsum.git"
git=(git -C "$root" --git-dir="$work/gradsum.git" --work-tree="$root" -c commit.gpgsign=false
  -c user.name=test -c user.email=test@localhost)
"${git[@]}" add --all
"${git[@]}" commit --quiet --no-verify --message "The working tree"

bare=(-DURL="file://$work/gradsum.git" -DGRADSUM_WITH_MPI=OFF -DGRADSUM_WITH_CUDA=OFF
  -DGRADSUM_WITH_DNNL=OFF -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON)
configure_project parent "${bare[@]}"

# ccache knows a source by its path from the build folder, so that goes where a checkout has it.
fetched=$build/_deps/gradsum-src
build=$fetched/build
build_project parent "${bare[@]}" -DFETCHCONTENT_SOURCE_DIR_GRADSUM="$fetched" "$@"
expect_correct 1

"$CMAKE" --install "$build" --prefix "$work/prefix"
[[ ! -e $work/prefix ]] || fail "gradsum added itself to what the parent installs"
