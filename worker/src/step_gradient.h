#pragma once

#include <gradsum/core/dtype.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/protocol/message.h"
#include "ps/src/storage/row_index.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

/// The sum of one worker's pushes to a table in the current step, in the order they were made.
/// A single push, the usual case, is kept as it came and sent with no copy. Several are
/// summed in double precision, so that the error does not grow with their number.
class StepGradient {
 public:
  /// A finite row for each distinct id of `lookup`, and with a min_count how often it came.
  struct Push {
    std::shared_ptr<LookupState> lookup{};
    ps::Array<float> sums{};
    ps::Array<std::uint16_t> counts{};
  };

  struct Overflow {
    std::int64_t id;
    double total;
  };

  explicit StepGradient(std::size_t width) : width_(width) {}

  bool empty() const { return !first_.lookup && !index_; }
  /// The first total that would not be below `limit` if `push` were added.
  std::optional<Overflow> overflow(const Push& push, float limit);
  void add(Push push);
  /// Moves each shard's rows into its update.
  void take(std::span<ps::Update> updates, const BufferPool& buffers);

 private:
  /// Moves the first push into the totals, if it is not there yet.
  void start_totals();
  void accumulate(const Push& push);

  std::size_t width_;
  Push first_;
  // From the second push on:
  std::unique_ptr<ps::HashIndex> index_;
  std::vector<std::int64_t> ids_;
  std::vector<double> totals_;
  std::vector<std::uint16_t> counts_;
};

}  // namespace gradsum::detail
