#include "worker/src/joint_pull.h"

#include <utility>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/job.h"

namespace gradsum::detail {

JointPull::JointPull(Job& job, std::vector<Part> parts) : job_(job), parts_(std::move(parts)) {
  if (parts_.size() > ps::tables_max)
    fail("pull: expected at most {} tables, got {}", ps::tables_max, parts_.size());
  std::vector<ps::Pulls> pulls(static_cast<std::size_t>(job.shards()));
  std::size_t bytes = 0;
  for (const auto& [table, lookup] : parts_) {
    if (table->job().get() != &job)
      fail("pull: {} is of another worker", ps::title_of(table->declaration()));
    places_.push_back(pulls.front().pulls.size());
    if (cached_.emplace_back(table->pull_cached(job, lookup))) continue;
    const ps::Array<std::int64_t> ids(lookup, lookup->grouping.distinct());
    for (int shard = 0; shard < job.shards(); ++shard) {
      const ps::Range range = lookup->range(shard);
      pulls[shard].pulls.push_back({table->number(), ids.part(range.begin, range.end)});
    }
    bytes += ids.size() * (sizeof(std::int64_t) + table->source().width * sizeof(float));
  }
  ps::Client::Outbox requests;
  const auto has_ids = [](const ps::Pull& pull) { return pull.ids.size() > 0; };
  for (int shard = 0; shard < job.shards(); ++shard) {
    if (std::ranges::any_of(pulls[shard].pulls, has_ids))
      requests.push_back({.peer = shard, .body = std::move(pulls[shard])});
  }
  call_ = job.ask("pull", std::move(requests), bytes);
}

std::span<const float*> JointPull::rows(std::size_t part) {
  const LookupState& lookup = *parts_[part].lookup;
  const RowSource source = parts_[part].table->source();
  rows_.resize(lookup.grouping.distinct().size());
  if (cached_[part]) {
    const auto* row = cached_[part]->get().data<const float>();
    for (const std::uint32_t group : lookup.grouping.inverse())
      rows_[group] = std::exchange(row, row + source.width);
    return rows_;
  }
  widened_.clear();
  for (int shard = 0; shard < job_.shards(); ++shard) {
    const ps::Range range = lookup.range(shard);
    if (range.size() == 0) continue;
    const auto* reply = std::get_if<ps::RowSets>(&call_->replies[shard]);
    if (reply == nullptr || places_[part] >= reply->sets.size())
      fail("pull: server {} sent no rows of {}", shard,
           ps::title_of(parts_[part].table->declaration()));
    const ps::Rows& sent = reply->sets[places_[part]];
    require_values(sent, shard, range.size() * source.width, source.wire);
    const float* values =
        source.wire == DType::float32
            ? sent.values.data()
            : widened_.emplace_back(ps::widen(sent.narrow.span(), source.wire, job_.buffers()))
                  .data();
    for (std::size_t i = 0; i < range.size(); ++i)
      rows_[range.begin + i] = values + i * source.width;
  }
  return rows_;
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
