#include "worker/src/joint_pull.h"

#include <utility>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "worker/src/job.h"

namespace gradsum::detail {

JointPull::JointPull(Job& job, RecycledVector<Part> parts) : job_(job), parts_(std::move(parts)) {
  if (parts_.size() > ps::tables_max)
    fail("pull: expected at most {} tables, got {}", ps::tables_max, parts_.size());
  RecycledVector<ps::Pulls> pulls(static_cast<std::size_t>(job.shards()));
  std::size_t bytes = 0;
  for (const auto& [table, lookup] : parts_) {
    if (table->job().get() != &job)
      fail("pull: {} is of another worker", ps::title_of(table->declaration()));
    std::optional<DistinctRows>& rows = fetched_.emplace_back();
    if (cached_.emplace_back(table->pull_cached(job, lookup))) continue;
    rows = table->plan(job, table->source(), lookup);
    for (int shard = 0; shard < job.shards(); ++shard) {
      if (lookup->range(shard).size() > 0)
        pulls[shard].pulls.push_back(rows->request(shard, lookup->range(shard)));
    }
    bytes += rows->rows().size() * rows->source().id_bytes();
  }
  ps::Client::Outbox requests;
  for (int shard = 0; shard < job.shards(); ++shard) {
    if (!pulls[shard].pulls.empty())
      requests.push_back({.peer = shard, .body = std::move(pulls[shard])});
  }
  take(*job.ask("pull", std::move(requests), bytes));
}

void JointPull::take(const ps::Call& call) {
  // How many of each shard's sets are taken.
  RecycledVector<std::size_t> taken(static_cast<std::size_t>(job_.shards()));
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    std::optional<DistinctRows>& rows = fetched_[part];
    if (!rows) continue;
    const auto& [table, lookup] = parts_[part];
    table->batches().note_sent(rows->source().batch, lookup);
    for (int shard = 0; shard < job_.shards(); ++shard) {
      if (lookup->range(shard).size() == 0) continue;
      const auto& sets = answer_of<ps::RowSets>(call, shard).sets;
      if (taken[shard] == sets.size())
        fail("pull: server {} sent no rows of {}", shard, ps::title_of(table->declaration()));
      rows->take(job_, shard, lookup->range(shard), sets[taken[shard]++]);
    }
  }
}

std::span<const float*> JointPull::rows(std::size_t part) {
  if (const std::optional<DistinctRows>& fetched = fetched_[part]) return fetched->rows();
  const Grouping& grouping = parts_[part].lookup->grouping;
  cached_rows_.resize(grouping.distinct().size());
  const auto* row = cached_[part]->get().data<const float>();
  for (const std::uint32_t group : grouping.inverse())
    cached_rows_[group] = std::exchange(row, row + parts_[part].table->source().width);
  return cached_rows_;
}

Tensor JointPull::expand(std::size_t part) {
  if (cached_[part]) return cached_[part]->get();
  const LookupState& lookup = *parts_[part].lookup;
  const std::size_t width = parts_[part].table->source().width;
  const std::span<const std::uint32_t> inverse = lookup.grouping.inverse();
  const Tensor out = job_.allocate(join(lookup.shape, {static_cast<std::int64_t>(width)}));
  cpu::expand_rows(rows(part), inverse, 0, inverse.size(), width, out.data<float>(), &job_.pool());
  return on_device_of_ids(job_, lookup, out);
}

}  // namespace gradsum::detail
