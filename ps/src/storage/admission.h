#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ps/src/storage/records.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// Counts, exactly, how often each id that has no row was pushed.
class Admission {
 public:
  Admission(const TableOptions& table, std::uint64_t clock);

  /// Each record is one float with the bits of an int32.
  Records& counts() { return counts_; }

  /// Counts the pushed ids whose slot is 0. Returns the places of the ids that have or now get a
  /// row, until the next call.
  std::span<const std::uint32_t> admit(const RowGradients& pushed,
                                       std::span<const std::uint32_t> slots, std::uint64_t clock);

 private:
  std::int64_t min_count_;
  Records counts_;
  std::vector<std::int64_t> waiting_;
  std::vector<std::uint32_t> found_;
  std::vector<std::uint32_t> admitted_;
};

}  // namespace gradsum::ps
