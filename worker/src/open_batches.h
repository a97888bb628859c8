#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "worker/src/prefetch.h"

namespace gradsum::detail {

/// The batches of one table that a worker has pulled lately or fetched ahead. It knows which of
/// them the shards keep, and so which ids need not be sent again.
class OpenBatches {
 public:
  using LookupPointer = std::shared_ptr<LookupState>;

  /// The lookup of the latest pull or of a prefetch, if it was made from exactly these ids, which
  /// are contiguous int64 on the host. Otherwise null.
  LookupPointer find(const Tensor& ids) const;
  void note_pull(const LookupPointer& lookup);

  /// The number for a new batch.
  std::uint64_t begin();
  /// Holds it until its lookup is pulled.
  void hold(std::shared_ptr<Prefetch> prefetch);
  /// Drops the prefetches that are too old when the step after so many ends.
  void expire(std::uint64_t steps);
  /// Gives up the oldest prefetch of `lookup`. Null if there is none.
  std::shared_ptr<Prefetch> claim(const LookupPointer& lookup);
  /// What a pull has to ask for. If the rows were fetched ahead, it waits for them. Otherwise
  /// they are a new batch, unless `source` has one.
  DistinctRows plan(Job& job, RowSource source, const LookupPointer& lookup);
  /// After the requests of a plan have been sent.
  void note_sent(std::uint64_t batch, const LookupPointer& lookup);

  /// The number under which the shards keep those ids, or 0.
  std::uint64_t kept(const LookupPointer& lookup) const;

 private:
  struct Kept {
    std::uint64_t number = 0;
    /// Empty until it has been sent.
    std::weak_ptr<LookupState> lookup{};
  };

  LookupPointer latest_;
  /// Oldest first.
  RecycledList<std::shared_ptr<Prefetch>> prefetches_;
  std::uint64_t batches_ = 0;
  /// As on the shards.
  std::array<Kept, ps::batches_kept> kept_;
};

}  // namespace gradsum::detail
