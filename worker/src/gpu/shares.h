#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "worker/src/collectives/group.h"

namespace gradsum::detail {

/// How many rows of each of some tables every worker has for every shard. Each worker's numbers
/// travel as its note in a meeting of all workers, whose ranks are their shards' numbers.
class Shares {
 public:
  /// Adds the next table to a note. `offsets` is as in GpuLookup, or empty if the worker has
  /// nothing to say of that table.
  static void append(std::string& note, std::span<const std::int64_t> offsets, int shards) {
    for (int shard = 0; shard < shards; ++shard) {
      const auto count =
          static_cast<std::int32_t>(offsets.empty() ? -1 : offsets[shard + 1] - offsets[shard]);
      note.append(reinterpret_cast<const char*>(&count), sizeof count);
    }
  }

  /// What this member's shard gets of table number `table` in the notes.
  Shares(const Group& group, std::size_t table) {
    const std::size_t place = (table * group.size() + group.self()) * sizeof(std::int32_t);
    for (int member = 0; member < group.size(); ++member) {
      std::int32_t count = 0;
      const std::string_view note = group.note(member);
      if (note.size() < place + sizeof count) fail("a worker's list of its rows ends early");
      std::memcpy(&count, &note[place], sizeof count);
      is_named_ = is_named_ || count >= 0;
      offsets_.push_back(offsets_.back() + std::max(count, 0));
    }
  }

  /// Whether some worker had something to say.
  bool is_named() const { return is_named_; }
  std::int64_t total() const { return offsets_.back(); }
  /// Where each member's rows start among all, and where the last one's end.
  std::span<const std::int64_t> offsets() const { return offsets_; }

 private:
  std::vector<std::int64_t> offsets_ = {0};
  bool is_named_ = false;
};

/// One exchange in which each member sends every member a stretch of some tensors.
class AllToAll {
 public:
  /// `group` outlives it.
  explicit AllToAll(const Group& group) : group_(group) {}

  /// Member m gets the rows of `from` that start at `from_offsets[m]`, and its own land in `to` at
  /// `to_offsets[m]`. With no `from_offsets` it sends nothing. All tensors have one stream.
  void add(const Tensor& from, std::span<const std::int64_t> from_offsets, const Tensor& to,
           std::span<const std::int64_t> to_offsets) {
    for (int member = 0; member < group_.size(); ++member) {
      const Tensor sent = from_offsets.empty()
                              ? Tensor()
                              : from.slice(0, from_offsets[member], from_offsets[member + 1]);
      const Tensor received = to.slice(0, to_offsets[member], to_offsets[member + 1]);
      if (member != group_.self()) {
        sends_.push_back({member, sent});
        receives_.push_back({member, received});
      } else if (sent.defined()) {
        received.copy_from(sent);
      }
    }
  }

  void run() { group_.exchange(std::move(sends_), std::move(receives_)); }

 private:
  const Group& group_;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
};

}  // namespace gradsum::detail
