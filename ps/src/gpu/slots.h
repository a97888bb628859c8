#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <optional>

#include "core/src/gpu/atomics.h"
#include "core/src/gpu/readback.h"
#include "core/src/hash.h"

namespace gradsum::ps {

/// What Slots counts on the GPU.
struct SlotTotals {
  std::int64_t live = 0;
  /// The buckets that are not empty.
  std::int64_t filled = 0;
  std::int64_t expired = 0;
  /// For a table's rows: 1 once an update has left a value as it was.
  std::int64_t overflow = 0;
};

/// Slots, as kernels see them. One kernel may find and erase, or else insert, and no two of its
/// threads may erase or insert the same id.
struct SlotView {
  static constexpr std::int32_t none = -1;
  /// A bucket has one of these, or a slot plus 1.
  static constexpr std::int32_t empty = 0;
  static constexpr std::int32_t erased = -1;
  /// A slot's flag is 0 while it is vacant. Otherwise it is 1 more than the link that has last
  /// saved its row, or this.
  static constexpr std::int32_t changed = INT32_MAX;

  /// The bucket of `id`, or an empty one.
  GRADSUM_HD std::int32_t* bucket_of(std::int64_t id) const {
    for (std::uint64_t at = mix(static_cast<std::uint64_t>(id));; ++at) {
      std::int32_t* bucket = buckets + (at & mask);
      const std::int32_t entry = *bucket;
      if (entry == empty || (entry != erased && ids[entry - 1] == id)) return bucket;
    }
  }

  GRADSUM_HD std::int32_t find(std::int64_t id) const { return *bucket_of(id) - 1; }

  /// Gives a live slot a bucket.
  GRADSUM_HD void file(std::int32_t slot) const {
    for (std::uint64_t at = mix(static_cast<std::uint64_t>(ids[slot]));; ++at) {
      std::int32_t* bucket = buckets + (at & mask);
      const std::int32_t entry = *bucket;
      if (entry > empty || gpu::compare_exchange(bucket, entry, slot + 1) != entry) continue;
      if (entry == empty) gpu::fetch_add(&totals->filled, 1);
      return;
    }
  }

  /// For an id that has no slot. The caller touches it.
  GRADSUM_HD std::int32_t insert(std::int64_t id) const {
    const std::int32_t slot = vacant[gpu::fetch_add(&totals->live, 1)];
    ids[slot] = id;
    file(slot);
    return slot;
  }

  GRADSUM_HD void touch(std::int32_t slot, std::uint64_t stamp) const {
    flags[slot] = changed;
    stamps[slot] = static_cast<std::uint32_t>(stamp);
  }

  GRADSUM_HD void erase(std::int32_t slot) const {
    *bucket_of(ids[slot]) = erased;
    flags[slot] = 0;
    vacant[gpu::fetch_add(&totals->live, -1) - 1] = slot;
  }

  std::int32_t* buckets = nullptr;
  std::uint64_t mask = 0;
  // By slot. A stamp is the low half of the step of the last push.
  std::int64_t* ids = nullptr;
  std::uint32_t* stamps = nullptr;
  std::int32_t* flags = nullptr;
  /// The vacant slots follow as many unused entries as there are live ones.
  std::int32_t* vacant = nullptr;
  SlotTotals* totals = nullptr;
};

/// A hash index in a GPU's memory, which gives each of some ids a number that stays the same while
/// the id is there. Which number that is may differ from run to run.
///
/// Its arrays belong to the stream `home`. Calls that take no stream queue their work there, and
/// the caller orders the streams.
class Slots {
 public:
  explicit Slots(const Device& home);

  SlotView view() const;
  std::int64_t size() const { return ids_.size(); }
  std::int64_t bytes() const;
  // By slot.
  const Tensor& ids() const { return ids_; }
  const Tensor& stamps() const { return stamps_; }
  const Tensor& flags() const { return flags_; }
  /// For gpu::RowUpdate.
  Tensor overflow() const { return totals_.slice(0, 3, 4); }

  /// With `wait` they are exact. Otherwise `live` and `filled` may be too high, and the rest old.
  const SlotTotals& totals(bool wait);
  /// After kernels on `stream` that have changed the totals, by at most `inserted` insertions.
  void note_change(const Device& stream, std::int64_t inserted);

  /// Whether so many more ids could leave too few empty buckets for a quick search.
  bool is_clogged(std::int64_t more) const;
  /// Adds vacant slots up to `size`, if that is more, and files all ids afresh.
  void rebuild(std::int64_t size);
  /// Allocates its arrays afresh.
  void renew();
  /// Erases the ids that have expired when `clock` steps have ended.
  void expire(std::uint64_t clock, std::int64_t lifetime);
  /// Erases those of some distinct int64 ids that are there.
  void erase(const Tensor& ids);
  /// As in RowStorage.
  void mark_saved(std::int32_t link);
  /// The ids that a save of `link` has. Waits for the GPU.
  std::int64_t count_in(std::int32_t link) const;

 private:
  Device home_;
  Tensor buckets_;
  Tensor ids_;
  Tensor stamps_;
  Tensor flags_;
  Tensor vacant_;
  Tensor totals_;
  SlotTotals known_;
  /// The totals after the latest change, until they are known.
  std::optional<gpu::Readback> coming_;
};

/// A copy of a flat tensor, with zeros up to `size`.
Tensor lengthened(const Tensor& flat, std::int64_t size);

}  // namespace gradsum::ps
