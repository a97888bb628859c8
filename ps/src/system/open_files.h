#pragma once

#include <sys/resource.h>

namespace gradsum::ps {

/// Lets this process open as many files and sockets as its hard limit allows.
inline void raise_open_files_limit() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace gradsum::ps
