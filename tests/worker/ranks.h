#pragma once

#include <functional>

#include "tests/support/process.h"
#include "tests/worker/rows.h"

namespace gradsum::test {

/// Runs the current test again under mpirun, where this call runs `main` and exits with its
/// status, or with 2 if an expectation failed. Once for each test.
Outcome launch(int ranks, const std::function<int()>& main, int timeout_s = 120);

/// Launches, and expects every rank to succeed.
void on_ranks(int ranks, const std::function<int()>& main);

/// Runs `function` as one job for each count of servers, the workers always being `workers`.
void on_workers(int workers, const std::vector<int>& servers,
                const std::function<void(Worker&)>& function, RunOptions options = {});

/// Runs a job on the first ranks of a launch that has called start_mpi().
int run_on_first(int ranks, RunOptions options, const std::function<void(Worker&)>& function);

/// Initialises MPI as a host program would, and returns the rank.
int start_mpi(bool with_threads = true);

/// All that this process has passed to MPI_Isend.
std::int64_t mpi_bytes_sent();

/// Collective, after start_mpi().
int pid_of_rank(int rank);

}  // namespace gradsum::test
