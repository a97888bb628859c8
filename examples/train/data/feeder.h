#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <vector>

#include "examples/train/data/stream.h"

namespace gradsum::train {

/// Hands out the batches of a stream's pass in order, while other threads read and parse the next.
class Feeder {
 public:
  /// It borrows a stream whose pass has begun. `threads` counts the caller, so 1 starts none.
  Feeder(Stream& stream, std::int64_t batch_rows, int threads);

  /// Replaces what `batch` holds, and returns false at the end of the pass. Throws the Error of a
  /// malformed row.
  bool next(Batch& batch);

 private:
  using Batches = std::vector<Batch>;

  /// Starts a thread on the next few batches, which it parses into the memory of `spare`.
  void start_task(Batches spare);

  Stream& stream_;
  std::int64_t batch_rows_;
  bool alone_;
  std::size_t task_batches_ = 1;
  Batches ready_;
  std::size_t taken_ = 0;
  std::deque<std::future<Batches>> tasks_;
};

}  // namespace gradsum::train
