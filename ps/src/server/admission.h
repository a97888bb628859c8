#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ps/src/server/records.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// Counts, exactly, how often each id that has no row was pushed.
class Admission {
 public:
  Admission(const TableOptions& table, std::uint64_t clock);

  /// Each is one int32.
  Records& counts() { return counts_; }
  const Records& counts() const { return counts_; }

  /// Counts those of a change's distinct `ids` whose slot is 0, and returns the places of the ids
  /// that have or now get a row, until the next call. `groups` gives the place of each id of each
  /// push in turn, or is empty if there is one push, whose ids these are.
  std::span<const std::uint32_t> admit(const Change& change, std::span<const std::int64_t> ids,
                                       std::span<const std::uint32_t> groups,
                                       std::span<const std::uint32_t> slots);

 private:
  void add_occurrences(const Change& change, std::span<const std::uint32_t> groups);

  std::int64_t min_count_;
  Records counts_;

  std::vector<std::int64_t> occurrences_;
  std::vector<std::int64_t> waiting_;
  std::vector<std::uint32_t> found_;
  std::vector<std::uint32_t> admitted_;
};

}  // namespace gradsum::ps
