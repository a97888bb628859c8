#pragma once

#include <chrono>
#include <vector>

#include "ps/src/mpi/mpi_api.h"

namespace gradsum::detail {

/// How a worker of a job that outlives faults has seen it end.
struct ExitPlan {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  /// The workers that were not dropped, this one among them.
  std::vector<int> survivors{};
  /// Some rank may be frozen.
  bool stuck = false;
  bool failed = false;
  std::chrono::milliseconds timeout{};
};

/// Open MPI's MPI_Finalize begins with a barrier, which may wait for a lost rank for ever. This
/// turns that off for the process. Every rank must call it, or none.
void finalize_without_barrier();

/// mpirun waits for a frozen rank for ever too, and only MPI_Abort gets it to kill that. So this
/// has the process's MPI_Finalize begin with one, if it is needed, once all survivors have got so
/// far. It replaces the plan of an earlier job, and keeps `comm`.
void plan_exit(ExitPlan plan);

}  // namespace gradsum::detail
