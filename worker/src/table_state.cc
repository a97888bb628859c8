#include "worker/src/table_state.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/cache/cached_rows.h"
#include "worker/src/cache/held_gradients.h"
#include "worker/src/cache/window.h"
#include "worker/src/collectives/group.h"
#include "worker/src/gpu/gpu_pull.h"
#include "worker/src/gpu/gpu_table.h"
#include "worker/src/job.h"
#include "worker/src/joint_pull.h"
#include "worker/src/row_list.h"
#include "worker/src/table_assign.h"

namespace gradsum::detail {
namespace {

std::span<const float> floats_of(const Tensor& tensor) {
  return {tensor.data<const float>(), static_cast<std::size_t>(tensor.size())};
}

std::optional<std::size_t> first_not_finite(const Tensor& tensor) {
  return ps::first_overflow(floats_of(tensor), DType::float32);
}

}  // namespace

/// The two halves of a table's cache, which cache/window.h explains.
struct TableState::Cache {
  CachedRows rows;
  HeldGradients gradients;
};

TableState::TableState(const TableOptions& options, std::uint32_t number, std::weak_ptr<Job> job)
    : Variable(options, number, std::move(job)),
      width_(static_cast<std::size_t>(options.dim)),
      gradient_(width_) {
  if (options.device.is_cuda()) gpu_ = std::make_unique<GpuTable>(*this);
  if (options.cache_rows == 0) return;
  cache_ = std::make_unique<Cache>(
      Cache{{source(), static_cast<std::size_t>(options.cache_rows)}, {options, number}});
}

TableState::~TableState() = default;

bool TableState::pushed() const { return !gradient_.empty() || (gpu_ && gpu_->pushed()); }

void TableState::move_to_gpu() { gpu_ = std::make_unique<GpuTable>(*this); }

Lookup TableState::keep(const IdView& ids) const {
  Lookup kept;
  kept.state_ = look_up(ids, pull_title());
  return kept;
}

Lookup TableState::prefetch(const IdView& ids) {
  const std::shared_ptr<Job> owner = job();
  const ps::Span span = owner->node().span("prefetch", name());
  if (gpu_) {
    Lookup kept = keep(ids);
    gpu_->prefetch(*owner, kept.state_);
    return kept;
  }
  RowSource from = source();
  // A cache has the rows that are worth having early, and an embedded shard no time of its own.
  from.ahead = !cache_ && !owner->embedded();
  if (from.ahead) from.batch = batches_.begin();
  std::shared_ptr<Prefetch> prefetch;
  const Tensor packed =
      ids.lookup_ != nullptr ? Tensor() : widen_ids(ids.tensor_, pull_title()).contiguous();
  if (!packed.defined() || packed.device().is_cuda() || batches_.find(packed)) {
    prefetch = Prefetch::of_lookup(*owner, from, look_up(ids, pull_title()));
  } else {
    Grouping::require_count(static_cast<std::size_t>(packed.size()));
    if (options().rows) require_ids_below(id_span(packed), *options().rows, pull_title());
    prefetch = Prefetch::of_ids(*owner, from, packed);
  }
  Lookup kept;
  kept.state_ = prefetch->lookup();
  batches_.hold(std::move(prefetch));
  return kept;
}

TableState::LookupPointer TableState::look_up_on_gpu(const Tensor& ids, const Device& origin,
                                                     const std::string& title) const {
  const std::shared_ptr<Job> owner = job();
  const TableOptions& table = options();
  if (table.rows && !ids.device().is_cuda()) require_ids_below(id_span(ids), *table.rows, title);
  const bool stays = !gpu_ || ids.device().index() == table.device.index();
  return owner->lookups().make(std::make_shared<GpuLookup>(stays ? ids : ids.to(table.device),
                                                           origin, table.rows, owner->shards()));
}

TableState::LookupPointer TableState::look_up(const IdView& ids, const std::string& title,
                                              const Grouping::Progress& progress) const {
  const std::shared_ptr<Job> owner = job();
  LookupPointer lookup;
  if (ids.lookup_ != nullptr) {
    lookup = ids.lookup_->state_;
    if (lookup) finish_lookup(*lookup);
    if (!lookup || lookup->shards() != owner->shards())
      fail("{}: the lookup is not from this job", title);
    const GpuLookup* on_gpu = lookup->on_gpu.get();
    if (gpu_ && (on_gpu == nullptr || on_gpu->stream().index() != options().device.index()))
      return look_up_on_gpu(lookup->ids(), on_gpu != nullptr ? on_gpu->origin() : Device(), title);
  } else {
    const Tensor packed = widen_ids(ids.tensor_, title).contiguous();
    lookup = gpu_ || packed.device().is_cuda() ? look_up_on_gpu(packed, packed.device(), title)
                                               : batches_.find(packed);
    if (!lookup) lookup = owner->lookups().make(packed, owner->shards(), progress);
    finish_lookup(*lookup);
  }
  if (!lookup->on_gpu) {
    if (options().rows) require_ids_below(lookup->grouping.distinct(), *options().rows, title);
  } else if (!gpu_ || !lookup->on_gpu->origin().is_cuda()) {
    if (!gpu_ || ids.lookup_ != nullptr) lookup->on_gpu->require_below(options().rows, title);
    if (!gpu_) lookup->bring_to_host();
  }
  return lookup;
}

TableState::LookupPointer TableState::begin_pull(const IdView& ids,
                                                 const Grouping::Progress& progress) {
  if (gpu_) job()->late_checks().run(false);
  LookupPointer lookup = look_up(ids, pull_title(), progress);
  batches_.note_pull(lookup);
  tally().pulled_ids += lookup->given();
  if (!gpu_) {
    tally().pulled_distinct += std::ssize(lookup->grouping.distinct());
    return lookup;
  }
  // With several workers, a pull checks its ids before it returns.
  const auto limit =
      job()->workers() == 1 ? lookup->on_gpu->limit_for(options().rows) : std::nullopt;
  job()->late_checks().add(lookup->on_gpu->facts(), [this, limit](auto facts) {
    tally().pulled_distinct += facts.back();
    require_ids_in(facts, limit, "an earlier " + pull_title());
  });
  return lookup;
}

DistinctRows TableState::plan(Job& job, const RowSource& from, const LookupPointer& lookup) {
  lookup->bring_to_host();
  DistinctRows rows = batches_.plan(job, from, lookup);
  if (rows.refreshes()) tally().prefetch_hits += std::ssize(rows.rows());
  return rows;
}

std::shared_ptr<FutureState> TableState::pull_cached(Job& job, const LookupPointer& lookup) {
  if (!cache_) return nullptr;
  batches_.claim(lookup);
  return cache_->rows.pull(job, lookup, tally());
}

TableState::Pulled TableState::pull(const IdView& ids) {
  const std::shared_ptr<Job> owner = job();
  const ps::Span span = owner->node().span("pull", name());
  if (gpu_) {
    const LookupPointer lookup = begin_pull(ids);
    return {lookup, expand_later(*owner, lookup->on_gpu,
                                 JointPull(*owner, {{this, lookup}}).rows_on_gpu(0))};
  }
  RowSource from = source();
  PullCalls calls;
  const auto found = [&](std::span<const std::int64_t> distinct) {
    if (cache_ || owner->embedded()) return;
    if (from.batch == 0) from.batch = batches_.begin();
    calls.send_first(*owner, from, distinct);
  };
  const LookupPointer lookup = begin_pull(ids, std::cref(found));
  if (cache_) return {lookup, pull_cached(*owner, lookup)};
  DistinctRows rows = plan(*owner, from, lookup);
  const std::uint64_t batch = rows.source().batch;
  Pulled pulled = {lookup, pull_rows(*owner, std::move(rows), std::move(calls))};
  batches_.note_sent(batch, lookup);
  return pulled;
}

std::shared_ptr<FutureState> TableState::pull_stored(const IdView& ids) {
  const std::shared_ptr<Job> owner = job();
  const ps::Span span = owner->node().span("pull", name());
  RowSource stored = source();
  stored.stored_only = true;
  const LookupPointer lookup = begin_pull(ids);
  if (lookup->on_gpu) lookup->on_gpu->require_below(options().rows, pull_title());
  lookup->bring_to_host();
  return pull_rows(*owner, {*owner, stored, lookup});
}

std::vector<std::int64_t> TableState::stored_ids() const { return list_ids(*job(), number()); }

Tensor TableState::checked_rows(const LookupState& lookup, const FloatView& gradients) const {
  const GpuLookup* on_gpu = lookup.on_gpu.get();
  const Tensor rows = checked_gradient(
      gradients, join(on_gpu != nullptr ? on_gpu->shape() : lookup.shape, {options().dim}));
  const Device origin = on_gpu != nullptr ? on_gpu->origin() : Device();
  // Another stream will do: a batch may be looked up and pulled beside the work on the last one.
  if (rows.device().index() != origin.index())
    require_on(origin, rows, push_title(), "the gradient with its ids");
  return on_gpu != nullptr ? rows.to(on_gpu->stream()).reshape({lookup.given(), options().dim})
                           : rows;
}

void TableState::announce_push(const Job& job, const LookupPointer& lookup) const {
  const std::size_t bytes = lookup->grouping.distinct().size() * source().id_bytes();
  if (!job.idle_shards() || job.outlives_faults() || bytes < piece_bytes * job.shards()) return;
  const std::uint64_t batch = batches_.kept(lookup);
  if (batch == 0) return;
  job.node().tell(job.to_each_shard([&](int shard) {
    const auto count = static_cast<std::uint32_t>(lookup->range(shard).size());
    return ps::Warm{number(), {.number = count > 0 ? batch : 0, .count = count}};
  }));
}

bool TableState::sum_into(RowGradient& gradient, const Tensor& rows) const {
  const std::shared_ptr<Job> owner = job();
  const Helper::Rush rush(owner->helper());
  announce_push(*owner, gradient.lookup);
  Grouping& grouping = gradient.lookup->grouping;
  const Tensor sums = owner->allocate_outgoing({std::ssize(grouping.distinct()), options().dim});
  gradient.sums = share(sums);
  if (options().min_count > 1) gradient.counts = gradient.lookup->counts(owner->buffers());
  return cpu::sum_groups(rows.data<const float>(), grouping, width_, sums.data<float>(),
                         &owner->pool());
}

RowGradient TableState::sum_on_gpu(const LookupPointer& lookup, const GradientTerms& terms) const {
  auto sums = std::make_shared<GpuGradient>(sum_terms(lookup->on_gpu, terms));
  if (!gpu_) return download(*job(), *sums, lookup, options());
  job()->late_checks().add(sums->found_peak);
  return {.on_gpu = std::move(sums)};
}

RowGradient TableState::sum(const LookupPointer& lookup, const FloatView& gradients,
                            std::optional<std::int64_t> padding) const {
  const Tensor rows = checked_rows(*lookup, gradients);
  if (lookup->on_gpu) return sum_on_gpu(lookup, {.values = rows, .padding = padding});
  RowGradient gradient = {lookup};
  sum_into(gradient, rows);
  return gradient;
}

void TableState::fail_too_large(std::int64_t id, float total) const {
  fail("{}: this worker's gradient for id {} comes to {}, {}", push_title(), id, total,
       why_too_large(total));
}

void TableState::fail_not_finite(float value, std::int64_t id) const {
  fail("{}: expected finite float32 gradients, got {} for id {}", push_title(),
       std::isnan(value) ? "NaN" : "infinity", id);
}

void TableState::require_in_range(const RowGradient& gradient) {
  if (gradient.on_gpu) {
    gpu_->check_pushes();
    return gpu_->require_pushable(*gradient.on_gpu);
  }
  const std::optional<StepGradient::Overflow> overflow =
      gradient_.overflow(*job(), gradient, gradient_limit());
  if (!overflow) return;
  if (std::isnan(overflow->total)) fail_not_finite(NAN, overflow->id);
  if (std::abs(overflow->total) > std::numeric_limits<float>::max()) {
    fail("{}: this worker's gradients for id {} add up to infinity in float32", push_title(),
         overflow->id);
  }
  fail_too_large(overflow->id, static_cast<float>(overflow->total));
}

void TableState::reserve_rows(Job& job, const LookupPointer& lookup) const {
  const std::uint64_t ticket = job.new_ticket();
  const std::uint64_t step = cache_ ? Window(job).last() : job.steps();
  const ps::Array<std::int64_t> ids(lookup, lookup->grouping.distinct());
  ps::Client::Outbox requests;
  for (int shard = 0; shard < job.shards(); ++shard) {
    const ps::Range range = lookup->range(shard);
    if (range.size() == 0) continue;
    requests.push_back(
        {.peer = shard,
         .body = ps::Reserve{number(), step, ids.part(range.begin, range.end), ticket}});
  }
  reserve(job, "push", ticket, std::move(requests), ids.span().size_bytes());
}

void TableState::prepare_push(const RowGradient& gradient) {
  require_in_range(gradient);
  if (limited()) reserve_rows(*job(), gradient.lookup);
}

void TableState::finish_push(RowGradient gradient) {
  if (gradient.on_gpu) return gpu_->push(std::move(gradient.on_gpu));
  tally().pushed_ids += gradient.lookup->given();
  tally().pushed_distinct += std::ssize(gradient.lookup->grouping.distinct());
  const std::shared_ptr<Job> owner = job();
  gradient_.add(*owner, std::move(gradient));
  send_early(*owner);
}

void TableState::deal_gradient(const Job& job, std::span<ps::Update> updates) {
  gradient_.deal(job, updates);
  const RowGradient* only = gradient_.only_push();
  const std::uint64_t batch = only != nullptr ? batches_.kept(only->lookup) : 0;
  for (ps::Update& update : updates) {
    if (batch == 0 || update.ids.size() == 0) continue;
    update.batch = {.number = batch, .count = static_cast<std::uint32_t>(update.ids.size())};
    if (!job.outlives_faults()) update.ids = {};
  }
}

void TableState::send_early(Job& job) {
  const RowGradient* only = gradient_.only_push();
  if (only == nullptr || pushes_again_ || cache_ || job.embedded() || job.outlives_faults() ||
      only->sums.span().size_bytes() < piece_bytes * job.shards()) {
    return;
  }
  ps::Updates updates(static_cast<std::size_t>(job.shards()), {.table = number(), .pushed = true});
  deal_gradient(job, updates);
  narrow_updates(updates, options().wire, job.outgoing());
  job.count_early(updates);
  job.node().tell(
      job.to_each_shard([&](int shard) { return ps::Push{std::move(updates[shard])}; }));
  sent_early_ = true;
}

void TableState::push_from_gpu(const LookupPointer& lookup, const FloatView& gradients) {
  RowGradient gradient = sum(lookup, gradients);
  if (const auto bad = ps::first_overflow(gradient.sums.span(), DType::float32))
    fail_not_finite(gradient.sums.data()[*bad], lookup->grouping.distinct()[*bad / width_]);
  // A table on a GPU checks later what it would have to wait for.
  if (!gpu_ || !lookup->on_gpu->origin().is_cuda()) prepare_push(gradient);
  finish_push(std::move(gradient));
}

void TableState::send_through_host(Job& job, const GpuGradient& gradient) {
  gradient_.add(job, download(job, gradient, nullptr, options()));
}

void TableState::push(const IdView& given, const FloatView& gradients) {
  const std::shared_ptr<Job> owner = job();
  const ps::Span span = owner->node().span("push", name());
  RowGradient gradient = {look_up(given, push_title())};
  if (gradient.lookup->on_gpu) return push_from_gpu(gradient.lookup, gradients);
  const Tensor rows = checked_rows(*gradient.lookup, gradients);
  // A NaN, an infinity or a huge value survives the sum, so checking the distinct rows is enough.
  const bool moderate = sum_into(gradient, rows);
  if (const std::optional<std::size_t> bad = moderate ? std::nullopt : first_not_finite(rows)) {
    const Grouping& grouping = gradient.lookup->grouping;
    fail_not_finite(floats_of(rows)[*bad], grouping.distinct()[grouping.inverse()[*bad / width_]]);
  }
  if (!moderate || !gradient_.empty() || options().wire != DType::float32)
    require_in_range(gradient);
  if (limited()) reserve_rows(*owner, gradient.lookup);
  finish_push(std::move(gradient));
}

void TableState::push_slices(const IndexedSlices& slices) {
  if (slices.rows() && options().rows && slices.rows() != options().rows) {
    fail("{}: expected slices of {} rows, got slices of {}", push_title(), *options().rows,
         *slices.rows());
  }
  push(slices.ids(), slices.values());
}

void TableState::push_dense(const Tensor& dense) {
  if (!options().rows) fail("{}: a dense gradient needs a table declared with rows", push_title());
  const Tensor rows = checked_gradient(dense, {*options().rows, options().dim});
  std::vector<std::int64_t> ids(static_cast<std::size_t>(*options().rows));
  std::iota(ids.begin(), ids.end(), 0);
  push(ids, rows.to(Device()));
}

std::size_t TableState::stored_width() const {
  return width_ + state_width(options().optimizer, width_);
}

void TableState::assign(const IdView& given, const FloatView& values, bool with_state) {
  const std::size_t width = with_state ? stored_width() : width_;
  const std::string title = "assign to " + ps::title_of(declaration());
  if (given.lookup_ != nullptr) fail("{}: expected ids, got a lookup", title);
  const Tensor ids = widen_ids(given.tensor_, title).to(Device()).contiguous();
  const Tensor rows =
      checked(values, join(ids.shape(), {static_cast<std::int64_t>(width)}), title, "block")
          .to(Device());
  if (options().rows) require_ids_below(id_span(ids), *options().rows, title);
  if (const std::optional<std::size_t> bad = first_not_finite(rows)) {
    fail("{}: expected finite float32 rows, got a NaN or infinity for id {}", title,
         id_span(ids)[*bad / width]);
  }
  const std::shared_ptr<Job> owner = job();
  const ps::Span span = owner->node().span("assign", name());
  owner->finish_steps();
  if (cache_) cache_->gradients.before_assign(*owner, options().optimizer);
  assign_rows(*owner, number(), {id_span(ids), floats_of(rows)}, width, with_state);
  if (!cache_) return;
  cache_->gradients.discard(id_span(ids));
  cache_->rows.forget();
}

void TableState::erase(const IdView& given) {
  const std::string title = "erase from " + ps::title_of(declaration());
  const std::shared_ptr<Job> owner = job();
  const ps::Span span = owner->node().span("erase", name());
  std::vector<std::int64_t> ids;
  const auto prepare = [&]() -> Group::Intent {
    if (given.lookup_ != nullptr) fail("{}: expected ids, got a lookup", title);
    ids = widen_ids(given.tensor_, title).to(Device()).to_vector<std::int64_t>();
    if (options().rows) require_ids_below(ids, *options().rows, title);
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return {title};
  };
  if (!cache_) {
    prepare();
    owner->finish_steps();
    return erase_rows(*owner, number(), ids);
  }
  // A meeting empties all caches, whose gradients would otherwise bring the rows back.
  const Group before(*owner, "erase", prepare);
  erase_rows(*owner, number(), ids);
  const Group after(*owner, "erase", [&] { return Group::Intent{title}; });
}

TableState::Stored TableState::read_stored(const Tensor& ids) {
  const std::shared_ptr<Job> owner = job();
  owner->finish_steps();
  Stored stored = {Tensor::empty({ids.size(), static_cast<std::int64_t>(stored_width())}), 0};
  stored.optimizer_steps =
      read_rows(*owner, number(), id_span(ids), stored_width(), stored.rows.data<float>());
  return stored;
}

void TableState::redefine(const ps::Redefine& change, bool sends) {
  const std::shared_ptr<Job> owner = job();
  owner->finish_steps();
  if (sends) redefine_table(*owner, change);
  TableOptions now = options();
  now.optimizer = change.optimizer;
  if (change.init) {
    now.init = *change.init;
    now.seed = change.seed;
  }
  redefined(now);
  if (cache_ && change.init) cache_->rows.forget();
}

ps::Updates TableState::empty_cache(const Job& job) {
  if (!cache_) return {};
  cache_->rows.forget();
  return cache_->gradients.take_all(job, options().optimizer);
}

void TableState::send_cache(Job& job) {
  if (cache_) cache_->gradients.send_early(job, options().optimizer);
}

void TableState::take_gradient(const Job& job, ps::Updates& updates) {
  if (gradient_.empty()) {
    updates[job.rank()].on_gpu = gpu_->take_total();
    return;
  }
  pushes_again_ = gradient_.only_push() == nullptr;
  if (std::exchange(sent_early_, false) && !pushes_again_) {
    for (ps::Update& update : updates) update.sent_early = true;
  } else {
    deal_gradient(job, updates);
  }
  gradient_.clear();
}

void TableState::discard_gradient() {
  gradient_.clear();
  sent_early_ = false;
  if (gpu_) gpu_->discard_pushes();
  if (cache_) cache_->gradients.restart();
}

void TableState::pass_step(Job& job, ps::Updates& updates) {
  batches_.expire(job.steps());
  if (cache_) cache_->gradients.filter(job, options().optimizer, updates);
}

std::shared_ptr<Variable> make_variable(const TableOptions& options, std::uint32_t number,
                                        std::weak_ptr<Job> job) {
  return std::make_shared<TableState>(options, number, std::move(job));
}

}  // namespace gradsum::detail
