#pragma once

#include <gradsum/core/tensor.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ps/src/protocol/message.h"
#include "ps/src/server/row_index.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

/// The sum of one worker's pushes to a table in the current step, in the order they were made.
/// A single push, the usual case, is kept as it came and sent with no copy. Several are
/// summed in double precision, so that the error does not grow with their number.
class StepGradient {
 public:
  explicit StepGradient(std::size_t width) : width_(width) {}

  bool empty() const { return !first_ && !index_; }
  /// `sums` has a finite row for each distinct id of `lookup`. If a total would
  /// overflow, this changes nothing and returns that id.
  std::optional<std::int64_t> add(std::shared_ptr<LookupState> lookup, const Tensor& sums);
  /// Moves each shard's rows into its update.
  void take(std::span<ps::Update> updates);

 private:
  void accumulate(std::span<const std::int64_t> ids, const float* rows);

  std::size_t width_;
  std::shared_ptr<LookupState> first_;
  ps::Array<float> first_sums_;
  // From the second push on:
  std::unique_ptr<ps::HashIndex> index_;
  std::vector<std::int64_t> ids_;
  std::vector<double> totals_;
};

}  // namespace gradsum::detail
