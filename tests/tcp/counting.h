#pragma once

#include <cstdint>
#include <vector>

#include "tests/worker/rows.h"

namespace gradsum::test {

/// A sync job in which every worker can tell what every row must be, so that one update lost or
/// repeated shows in the next pull of its row.
class Counting {
 public:
  Counting(Worker& worker, std::int64_t height, int batch);

  /// Pulls, checks and pushes a batch, and ends the step.
  void step();
  /// Checks all rows.
  void check() const;

 private:
  Ids batch_of(int rank) const;
  void check(const Ids& ids) const;

  Worker& worker_;
  Table table_;
  int batch_;
  std::vector<std::int64_t> counts_;
};

}  // namespace gradsum::test
