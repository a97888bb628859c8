#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "worker/src/helper.h"
#include "worker/src/table_pull.h"

namespace gradsum::detail {

/// A batch that is deduplicated and fetched before its pull. A large one of ids on the host is left
/// to the job's helper.
class Prefetch final : public Errand {
 public:
  /// Nothing is fetched unless `source` is ahead. Both take checked ids.
  static std::shared_ptr<Prefetch> of_lookup(Job& job, const RowSource& source,
                                             std::shared_ptr<LookupState> lookup);
  /// `ids` are contiguous int64 on the host, and the caller's again when it returns.
  static std::shared_ptr<Prefetch> of_ids(Job& job, const RowSource& source, const Tensor& ids);

  Prefetch(Job& job, const RowSource& source, std::shared_ptr<LookupState> lookup);

  /// It may be used once finish_lookup has had it.
  const std::shared_ptr<LookupState>& lookup() const { return lookup_; }
  std::uint64_t batch() const { return source_.batch; }
  /// The most that its ids and rows take.
  std::size_t bytes() const { return bytes_; }
  /// The step in which it was made.
  std::uint64_t step() const { return step_; }
  /// Whether it was made from exactly these ids, which are as for of_ids.
  bool matches(const Tensor& ids) const;
  /// Waits for the rows, once. There are none if it fetches nothing or some shard has refused.
  std::optional<DistinctRows> take_rows();

 private:
  void run(bool late) override;

  Job& job_;
  RowSource source_;
  std::uint64_t step_;
  std::size_t bytes_ = 0;
  std::shared_ptr<LookupState> lookup_;
  /// Absent if the lookup was given.
  Tensor ids_;
  PullCalls calls_;
};

/// Returns when a prefetch that is making `lookup` has done so. Throws what it has met.
void finish_lookup(LookupState& lookup);

}  // namespace gradsum::detail
