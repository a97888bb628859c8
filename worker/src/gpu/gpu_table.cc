#include "worker/src/gpu/gpu_table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/src/gpu/memory.h"
#include "worker/src/table_state.h"

namespace gradsum::detail {
namespace {

/// More pushes in one step are added up, so that their memory does not grow with their number.
constexpr std::size_t pushes_max = 16;
constexpr std::size_t prefetches_max = 8;

/// Why a table on a GPU cannot have these options, or null.
const char* option_obstacle(const TableOptions& table) {
  if (table.cache_rows != 0) return "cache_rows is for tables on the host; see device_bytes_max";
  if (table.wire != DType::float32) return "its rows travel as float32, so it takes no other wire";
  if (table.storage != DType::float32) return "its storage is always float32";
  return nullptr;
}

gpu::RowSums view_on_host(const StepGradient::Push& push, std::int64_t width) {
  const std::span<const std::int64_t> ids = push.lookup->grouping.distinct();
  std::vector<std::int32_t> counts(ids.size(), 1);
  std::ranges::copy(push.counts.span(), counts.begin());
  return {{Tensor::borrow(ids.data(), {std::ssize(ids)})},
          view(push.sums, {std::ssize(ids), width}),
          Tensor::from(counts)};
}

}  // namespace

const char* gpu_obstacle(const Job& job) {
  if (!job.node().has_shard() || job.outlives_faults()) {
    return "each worker must hold a shard, so it does not go with servers, connect, "
           "replicas or drop_workers";
  }
  if (job.workers() > 1 && job.consistency() != Consistency{})
    return "several workers exchange its gradients in each step, so the consistency must be sync";
  return nullptr;
}

void require_placeable(const TableOptions& table, const Job& job) {
  const std::string title = ps::title_of(table);
  if (table.device_bytes_max && !table.device.is_cuda())
    fail("{}: device_bytes_max needs a device that is a GPU", title);
  if (table.device_bytes_max.value_or(0) < 0)
    fail("{}: expected device_bytes_max of 0 or more, got {}", title, *table.device_bytes_max);
  if (!table.device.is_cuda()) return;
  for (const char* obstacle : {gpu_obstacle(job), option_obstacle(table)}) {
    if (obstacle != nullptr) fail("{} cannot be on a GPU: {}", title, obstacle);
  }
  for (const GpuTable* other : job.gpu_tables()) {
    const TableOptions& known = other->table().options();
    if (job.workers() == 1 || known.device.index() == table.device.index()) continue;
    fail("{} cannot be on cuda:{}: with several workers each has one GPU, and {} is on cuda:{}",
         title, table.device.index(), ps::title_of(known), known.device.index());
  }
}

ps::GpuRows& GpuTable::own_rows(const Job& job) const {
  const std::unique_ptr<ps::RowStorage>& rows =
      job.node().shard().catalog().entry(table_.number()).rows;
  if (const std::optional<std::string> failure = job.node().failure())
    throw Error(*failure, Error::Kind::job_failed);
  return *rows->on_gpu();
}

void GpuTable::count_rows(const Job& job, std::int64_t pulled, std::int64_t pushed) const {
  const auto held = job.node().hold();
  job.node().shard().meter().count_on_gpu(table_.number(), pulled, pushed);
}

void GpuTable::bring_near(Job& job, const std::shared_ptr<LookupState>& lookup) const {
  // A prefetch is only a hint, so it is no reason to run out of memory.
  const gpu::Spillover spillover;
  if (job.workers() == 1) {
    return with_rows(job, [&](ps::GpuRows& rows) { rows.prefetch(lookup->on_gpu->distinct()); });
  }
  try {
    lookup->on_gpu->require_below(table_.options().rows, table_.pull_title());
  } catch (const Error&) {
    // It is for the pull of these ids to refuse them.
    return;
  }
  lookup->bring_to_host();
  const ps::Array<std::int64_t> ids(lookup, lookup->grouping.distinct());
  job.node().tell(job.to_each_shard([&](int shard) {
    const ps::Range range = lookup->range(shard);
    return ps::Warm{.table = table_.number(), .ids = ids.part(range.begin, range.end)};
  }));
}

// Shards grow alike, so this one stands for all.
bool GpuTable::spans_host(const Job& job) const {
  return with_rows(job, [](const ps::GpuRows& rows) { return rows.spans_host(); });
}

void GpuTable::prefetch(Job& job, std::shared_ptr<LookupState> lookup) {
  if (!spans_host(job)) return;
  if (pulled_in_step_ == job.steps()) return bring_near(job, lookup);
  if (ahead_.size() == prefetches_max) ahead_.erase(ahead_.begin());
  ahead_.push_back(std::move(lookup));
}

void GpuTable::note_pull(Job& job, const std::shared_ptr<LookupState>& lookup) {
  pulled_in_step_ = job.steps();
  for (const std::shared_ptr<LookupState>& each : std::exchange(ahead_, {})) {
    if (each != lookup) bring_near(job, each);
  }
}

GpuGradient GpuTable::merge(std::span<const StepGradient::Push> gradients) const {
  const TableOptions& options = table_.options();
  Device stream = options.device;
  std::vector<gpu::RowSums> parts;
  std::int64_t count = 0;
  for (const StepGradient::Push& each : gradients) {
    // Ids that are out of range would hide in the sum.
    if (each.on_gpu) each.on_gpu->lookup->require_below(options.rows, table_.push_title());
    if (each.on_gpu) stream = each.on_gpu->lookup->stream();
    parts.push_back(each.on_gpu ? each.on_gpu->exact_sums() : view_on_host(each, options.dim));
    count += parts.back().counts.size();
  }
  const gpu::RowSums all = allocate_sums(count, options.dim, stream);
  std::int64_t first = 0;
  for (const gpu::RowSums& part : parts) {
    copy_sums(part, slice_sums(all, first, first + part.counts.size()));
    first += part.counts.size();
  }
  return add_in_order(all, options.rows, table_.job()->shards());
}

void GpuTable::require_below_limit(const GpuGradient& gradient) const {
  const auto [magnitude, row] = gradient.peak();
  if (magnitude < table_.gradient_limit()) return;
  const gpu::RowSums bad = slice_sums(gradient.exact_sums(), row, row + 1);
  const std::int64_t id = bad.ids.ids.to_vector<std::int64_t>().front();
  if (!std::isfinite(magnitude)) table_.fail_not_finite(magnitude, id);
  table_.fail_too_large(id, std::ranges::max(bad.values.to_vector<float>(), {},
                                             [](float value) { return std::abs(value); }));
}

void GpuTable::require_pushable(const GpuGradient& gradient) const {
  gradient.lookup->require_below(table_.options().rows, table_.push_title());
  require_below_limit(gradient);
  const float limit = std::min(table_.gradient_limit(), std::numeric_limits<float>::max());
  // Half, because the sums round.
  if (checked_ == 0 || bound_ + gradient.peak().magnitude < limit / 2) return;
  std::vector<StepGradient::Push> all(pushes_.begin(), pushes_.begin() + std::ptrdiff_t(checked_));
  all.push_back({.on_gpu = std::make_shared<GpuGradient>(gradient)});
  const gpu::Spillover spillover;
  require_below_limit(merge(all));
}

void GpuTable::check_pushes() {
  while (checked_ < pushes_.size()) {
    const GpuGradient& next = *pushes_[checked_].on_gpu;
    try {
      require_pushable(next);
      bound_ += next.peak().magnitude;
      table_.tally().pushed_ids += next.lookup->shape().elements();
      table_.tally().pushed_distinct += next.lookup->count();
      ++checked_;
    } catch (const Error& error) {
      refusals_.push_back(std::string(error.what()) + "; that push is discarded");
      pushes_.erase(pushes_.begin() + static_cast<std::ptrdiff_t>(checked_));
    }
  }
}

void GpuTable::push(std::shared_ptr<const GpuGradient> gradient) {
  if (pushes_.size() == pushes_max) check_pushes();
  if (pushes_.size() == pushes_max) {
    pushes_ = {{.on_gpu = std::make_shared<GpuGradient>(merge(pushes_))}};
    checked_ = 1;
  }
  pushes_.push_back({.on_gpu = std::move(gradient)});
}

void GpuTable::discard_pushes() {
  pushes_.clear();
  checked_ = 0;
  bound_ = 0;
  total_ = nullptr;
}

std::optional<GpuGradient> GpuTable::take_sum() {
  if (pushes_.empty()) return std::nullopt;
  GpuGradient sum = pushes_.size() == 1 ? *pushes_.front().on_gpu : merge(pushes_);
  discard_pushes();
  return sum;
}

void GpuTable::set_total(const GpuGradient& total) {
  total_ = std::make_shared<gpu::RowSums>(total.sums());
}

}  // namespace gradsum::detail
