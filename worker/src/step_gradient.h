#pragma once

#include <gradsum/core/dtype.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/src/memory.h"
#include "kernels/src/numbering.h"
#include "ps/src/protocol/message.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

class Job;
struct GpuGradient;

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
    /// In place of the three, for a table on a GPU. A StepGradient takes no such push.
    std::shared_ptr<const GpuGradient> on_gpu{};
  };

  struct Overflow {
    std::int64_t id;
    double total;
  };

  explicit StepGradient(std::size_t width) : width_(width) {}

  bool empty() const { return !first_.lookup && !totals_; }
  /// Null unless there has been exactly one.
  const Push* only_push() const { return first_.lookup ? &first_ : nullptr; }
  /// The first total that would not be below `limit` if `push` were added.
  std::optional<Overflow> overflow(const Job& job, const Push& push, float limit);
  void add(const Job& job, Push push);
  /// Gives each shard's update its rows.
  void deal(const Job& job, std::span<ps::Update> updates);
  void clear();

 private:
  /// Moves the first push into the totals, if it is not there yet.
  void start_totals(const Job& job);
  void accumulate(const Job& job, const Push& push);
  double* totals() const { return reinterpret_cast<double*>(totals_.get()); }

  std::size_t width_;
  Push first_;

  // From the second push on. Rows are by number.
  Numbering numbering_;
  std::shared_ptr<std::byte> totals_;
  /// How many rows the totals have room for. A step begins with what the last one needed.
  std::size_t capacity_ = 0;
  std::size_t needed_ = 0;
  /// No total has a larger magnitude.
  double bound_ = 0;
  std::vector<std::uint16_t> counts_;
  ps::Partition partition_;
};

}  // namespace gradsum::detail
