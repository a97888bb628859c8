#pragma once

#include <gradsum/worker/worker.h>

namespace gradsum::detail {

/// For the Python package, whose optimizer wrapper needs more than the public calls.
struct WorkerAccess {
  static Job& job(const Worker& worker) { return worker.job(); }
};

}  // namespace gradsum::detail
