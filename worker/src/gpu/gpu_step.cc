#include "worker/src/gpu/gpu_step.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/src/fail.h"
#include "core/src/gpu/memory.h"
#include "worker/src/gpu/gpu_table.h"
#include "worker/src/gpu/shares.h"
#include "worker/src/table_state.h"

namespace gradsum::detail {
namespace {

/// By the job's tables on GPUs.
using StepSums = std::vector<std::optional<GpuGradient>>;

void exchange_gradients(const Group& group, const StepSums& sums, const Device& stream) {
  const std::span<GpuTable* const> tables = group.job().gpu_tables();
  std::vector<std::optional<gpu::RowSums>> received(tables.size());
  AllToAll exchange(group);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const Shares shares(group, i);
    if (!shares.is_named()) continue;
    const gpu::RowSums& all = received[i].emplace(
        allocate_sums(shares.total(), tables[i]->table().options().dim, stream));
    const gpu::RowSums own = sums[i] ? sums[i]->exact_sums() : gpu::RowSums();
    const auto add = [&](const Tensor& from, const Tensor& to) {
      if (!sums[i]) return exchange.add({}, {}, to, shares.offsets());
      exchange.add(from.to(stream), sums[i]->lookup->offsets(), to, shares.offsets());
    };
    add(own.ids.ids, all.ids.ids);
    add(own.values, all.values);
    add(own.counts, all.counts);
  }
  exchange.run();
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (const std::optional<gpu::RowSums> all = std::exchange(received[i], std::nullopt)) {
      tables[i]->set_total(add_in_order(*all, tables[i]->table().options().rows, 1));
      tables[i]->count_rows(group.job(), 0, all->counts.size());
    }
  }
}

/// False if some worker has left.
bool route_among_all(Job& job, const StepSums& sums) {
  Group::Intent intent = {.purpose = "step",
                          .gpu = job.gpu_tables().front()->table().options().device};
  for (const std::optional<GpuGradient>& sum : sums) {
    Shares::append(intent.note, sum ? sum->lookup->offsets() : std::span<const std::int64_t>(),
                   job.shards());
    if (sum) intent.gpu = sum->lookup->stream();
  }
  const Group group(
      job, "step", [&] { return intent; }, Ordering::within_step);
  if (group.size() < job.workers()) return false;
  exchange_gradients(group, sums, intent.gpu);
  return true;
}

}  // namespace

void check_gpu_calls(Job& job, std::string_view advice) {
  std::vector<std::string> mistakes;
  try {
    job.late_checks().run(true);
  } catch (const Error& error) {
    mistakes.emplace_back(error.what());
  }
  for (GpuTable* table : job.gpu_tables()) {
    table->check_pushes();
    std::ranges::move(table->take_refusals(), std::back_inserter(mistakes));
  }
  require_no_overflow(job, false);
  if (mistakes.empty()) return;
  const std::size_t shown = std::min<std::size_t>(mistakes.size(), 4);
  fail("{}{}{}", fmt::join(std::span(mistakes).first(shown), ". Also, "),
       shown < mistakes.size() ? fmt::format(". So are {} more pushes", mistakes.size() - shown)
                               : "",
       advice);
}

void require_no_overflow(Job& job, bool wait) {
  for (const GpuTable* table : job.gpu_tables()) {
    if (table->with_rows(job, [&](ps::GpuRows& rows) { return rows.has_overflowed(wait); }))
      job.node().fail(ps::overflow_in(table->table().declaration()));
  }
}

void route_gpu_gradients(Job& job, bool leaving) {
  const std::span<GpuTable* const> tables = job.gpu_tables();
  if (tables.empty()) return;
  const gpu::Spillover spillover;
  StepSums sums;
  for (GpuTable* table : tables) sums.push_back(table->take_sum());
  if (!leaving && job.workers() > 1 && route_among_all(job, sums)) return;
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (!sums[i]) continue;
    if (leaving || job.workers() > 1) {
      tables[i]->table().send_through_host(job, *sums[i]);
      continue;
    }
    const GpuLookup& lookup = *sums[i]->lookup;
    tables[i]->set_total(*sums[i]);
    job.late_checks().add(lookup.facts(),
                          [&job, table = tables[i]](std::span<const std::int64_t> facts) {
                            table->count_rows(job, 0, facts.back());
                          });
  }
}

}  // namespace gradsum::detail
