#pragma once

#include <string>
#include <vector>

namespace gradsum::test {

struct Outcome {
  /// The exit status, or 128 plus the signal.
  int status = 0;
  bool timed_out = false;
  std::string out;
  std::string err;
};

/// Runs a program to its end, with no shell and no input. Past the timeout it is stopped.
Outcome run_process(const std::vector<std::string>& command, int timeout_s = 120);

/// The same under mpirun, on shared memory and loopback only.
Outcome run_mpi(int ranks, const std::vector<std::string>& command, int timeout_s = 120);

}  // namespace gradsum::test
