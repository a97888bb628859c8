#pragma once

#include <mpi.h>

#include <chrono>
#include <vector>

namespace gradsum::detail {

/// How a worker of a job that outlives faults has seen it end.
struct Parting {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  /// The workers that were not dropped, this one among them.
  std::vector<int> survivors{};
  /// Some rank may be frozen.
  bool stuck = false;
  bool failed = false;
  std::chrono::milliseconds timeout{};
};

/// MPI_Finalize waits for a frozen rank for ever, and so does mpirun, which only MPI_Abort gets to
/// kill it. So this has the process's MPI_Finalize begin with that, if it is needed, once all
/// survivors have got so far. It replaces the plan of an earlier job, and keeps `comm`.
void plan_parting(Parting parting);

}  // namespace gradsum::detail
