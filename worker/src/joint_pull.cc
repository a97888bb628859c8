#include "worker/src/joint_pull.h"

#include <utility>

#include "core/src/fail.h"
#include "core/src/gpu/transfer.h"
#include "worker/src/gpu/gpu_pull.h"
#include "worker/src/job.h"

namespace gradsum::detail {

JointPull::JointPull(Job& job, RecycledVector<Part> parts) : job_(job), parts_(std::move(parts)) {
  if (parts_.size() > ps::tables_max)
    fail("pull: expected at most {} tables, got {}", ps::tables_max, parts_.size());
  for (const auto& [table, lookup] : parts_) {
    if (table->job().get() != &job)
      fail("pull: {} is of another worker", ps::title_of(table->declaration()));
  }
  pull_from_gpus();
  ask_shards();
  for (const auto& [table, lookup] : parts_) {
    if (GpuTable* on_gpu = table->on_gpu()) on_gpu->note_pull(job, lookup);
  }
}

void JointPull::pull_from_gpus() {
  std::vector<GpuPull> pulls;
  for (const auto& [table, lookup] : parts_) {
    if (table->on_gpu() == nullptr) continue;
    // With several workers the sizes are needed now, so a bad id need not reach the others.
    if (job_.workers() > 1)
      lookup->on_gpu->require_below(table->options().rows, table->pull_title());
    pulls.push_back({table->on_gpu(), lookup->on_gpu.get()});
  }
  const auto results = pulls.empty() ? std::nullopt : pull_on_gpus(job_, pulls);
  if (!results) return;
  auto next = results->begin();
  for (const Part& part : parts_) direct_.push_back(part.table->on_gpu() ? *next++ : Tensor());
}

void JointPull::ask_shards() {
  RecycledVector<ps::Pulls> pulls(static_cast<std::size_t>(job_.shards()));
  std::size_t bytes = 0;
  for (const auto& [table, lookup] : parts_) {
    std::optional<DistinctRows>& rows = fetched_.emplace_back();
    if (cached_.emplace_back(table->pull_cached(job_, lookup))) continue;
    if (table->on_gpu() != nullptr && !direct_.empty()) continue;
    rows = table->plan(job_, table->source(), lookup);
    for (int shard = 0; shard < job_.shards(); ++shard) {
      if (lookup->range(shard).size() > 0)
        pulls[shard].pulls.push_back(rows->request(shard, lookup->range(shard)));
    }
    bytes += rows->rows().size() * rows->source().id_bytes();
  }
  ps::Client::Outbox requests;
  for (int shard = 0; shard < job_.shards(); ++shard) {
    if (!pulls[shard].pulls.empty())
      requests.push_back({.peer = shard, .body = std::move(pulls[shard])});
  }
  take(*job_.ask("pull", std::move(requests), bytes));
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

Tensor JointPull::rows_on_gpu(std::size_t part) {
  const GpuLookup& lookup = *parts_[part].lookup->on_gpu;
  if (!direct_.empty() && direct_[part].defined()) return direct_[part].to(lookup.stream());
  if (cached_[part]) return lookup.first_of_each(cached_[part]->get());
  const std::span<const float*> all = rows(part);
  return gpu::upload_rows(
      all.size(), parts_[part].table->source().width, [&](std::size_t i) { return all[i]; },
      lookup.stream());
}

Tensor JointPull::expand(std::size_t part, const Tensor& out) {
  if (cached_[part]) return cached_[part]->get(out);
  const auto& [table, lookup] = parts_[part];
  if (!lookup->on_gpu) return detail::expand(job_, *lookup, rows(part), table->source().width, out);
  return lookup->on_gpu->expand(rows_on_gpu(part), out);
}

}  // namespace gradsum::detail
