#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ps/src/gpu/slots.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// A Snapshot of slots on a GPU, whose places are the slots. It fetches what it is asked for.
class GpuSnapshot final : public Snapshot {
 public:
  struct Source {
    /// Their stream has seen all writes so far.
    const Slots& slots;
    std::size_t size;
    std::int32_t link;
    /// For a table that evicts.
    std::optional<std::uint64_t> clock;
    /// A row's values, and with them its state. Both are 0 for counts.
    std::size_t width = 0;
    std::size_t floats = 0;
    /// The first so many floats of the rows of some slots.
    std::function<std::vector<float>(const std::vector<std::int32_t>&, std::size_t)> read_rows{};
    /// For counts: by slot.
    Tensor counts{};
  };

  explicit GpuSnapshot(Source source);

  std::size_t size() const override { return source_.size; }
  std::uint64_t end() const override { return end_; }
  RowBlock next(std::uint64_t& place, std::size_t count, Detail detail) override;

 private:
  /// Some slots that are in the snapshot, ascending, with what they have.
  struct Records {
    std::vector<std::int32_t> slots;
    std::vector<std::int64_t> ids;
    std::vector<std::uint64_t> stamps;
    std::vector<std::int32_t> counts;
    std::vector<float> rows;
  };

  Records fetch(std::uint64_t& place, std::size_t count, std::size_t floats) const;

  Source source_;
  std::uint64_t end_;
};

}  // namespace gradsum::ps
