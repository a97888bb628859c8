#include "worker/src/gpu/gpu_pull.h"

#include <utility>

#include "core/src/gpu/memory.h"
#include "worker/src/gpu/shares.h"
#include "worker/src/table_state.h"

namespace gradsum::detail {
namespace {

Tensor room_for(const GpuTable& table, std::int64_t rows, const Device& stream) {
  return Tensor::empty({rows, table.table().options().dim}, DType::float32, stream);
}

std::vector<Tensor> read_own_shard(Job& job, std::span<const GpuPull> pulls) {
  // Under stale:N the shard may not have had the last step yet.
  job.finish_steps();
  std::vector<Tensor> results;
  for (const auto& [table, lookup] : pulls) {
    const gpu::Ids ids = lookup->distinct();
    const Tensor& out = results.emplace_back(room_for(*table, ids.ids.size(), lookup->stream()));
    table->with_rows(job, [&](ps::GpuRows& rows) { rows.read(ids, out); });
    job.late_checks().add(lookup->facts(),
                          [&job, read = table](std::span<const std::int64_t> facts) {
                            read->count_rows(job, facts.back(), 0);
                          });
  }
  return results;
}

/// Each shard's GPU gets the ids that it has, and sends their rows back.
void exchange_rows(const Group& group, std::span<const GpuPull> pulls,
                   std::span<const Tensor> results) {
  const Device& stream = results.front().device();
  std::vector<Shares> shares;
  std::vector<Tensor> asked;
  AllToAll ids(group);
  for (std::size_t i = 0; i < pulls.size(); ++i) {
    const Shares& own = shares.emplace_back(group, i);
    asked.push_back(Tensor::empty({own.total()}, DType::int64, stream));
    ids.add(pulls[i].lookup->distinct().ids.to(stream), pulls[i].lookup->offsets(), asked[i],
            own.offsets());
  }
  ids.run();
  AllToAll rows(group);
  for (std::size_t i = 0; i < pulls.size(); ++i) {
    const Tensor found = room_for(*pulls[i].table, shares[i].total(), stream);
    pulls[i].table->with_rows(group.job(), [&](ps::GpuRows& own) { own.read({asked[i]}, found); });
    pulls[i].table->count_rows(group.job(), shares[i].total(), 0);
    rows.add(found, shares[i].offsets(), results[i], pulls[i].lookup->offsets());
  }
  rows.run();
}

class Expansion final : public FutureState {
 public:
  Expansion(Job& job, std::shared_ptr<const GpuLookup> lookup, Tensor rows)
      : FutureState(job.weak_from_this()), lookup_(std::move(lookup)), rows_(std::move(rows)) {}

 private:
  Tensor assemble(Job& /*job*/, const Tensor& out) override {
    Tensor result = lookup_->expand(rows_, out);
    lookup_ = nullptr;
    rows_ = {};
    return result;
  }

  std::shared_ptr<const GpuLookup> lookup_;
  Tensor rows_;
};

}  // namespace

std::shared_ptr<FutureState> expand_later(Job& job, std::shared_ptr<const GpuLookup> lookup,
                                          Tensor rows) {
  return std::make_shared<Expansion>(job, std::move(lookup), std::move(rows));
}

std::optional<std::vector<Tensor>> pull_on_gpus(Job& job, std::span<const GpuPull> pulls) {
  if (job.workers() == 1) return read_own_shard(job, pulls);
  Group::Intent intent = {.purpose = "pull", .gpu = pulls.front().lookup->stream()};
  std::vector<Tensor> results;
  for (const auto& [table, lookup] : pulls) {
    intent.purpose += fmt::format(" {}", table->table().number());
    Shares::append(intent.note, lookup->offsets(), job.shards());
    results.push_back(room_for(*table, lookup->count(), intent.gpu));
  }
  const std::optional<Group> group = Group::offer(job, "pull", std::move(intent));
  if (!group) return std::nullopt;
  try {
    const gpu::Spillover spillover;
    exchange_rows(*group, pulls, results);
  } catch (const std::exception& error) {
    // The others are waiting for this worker's part.
    job.node().fail(error.what());
  }
  return results;
}

}  // namespace gradsum::detail
