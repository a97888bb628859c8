#include <gradsum/worker/table.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/cache/cached_rows.h"
#include "worker/src/cache/held_gradients.h"
#include "worker/src/cache/window.h"
#include "worker/src/job.h"
#include "worker/src/row_list.h"
#include "worker/src/step_gradient.h"
#include "worker/src/table_assign.h"
#include "worker/src/table_pull.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace detail {
namespace {

std::span<const float> floats_of(const Tensor& tensor) {
  return {tensor.data<const float>(), static_cast<std::size_t>(tensor.size())};
}

/// The two halves of a table's cache, which cache/window.h explains.
struct Cache {
  CachedRows rows;
  HeldGradients gradients;
};

std::optional<std::size_t> first_not_finite(const Tensor& tensor) {
  return ps::first_overflow(floats_of(tensor), DType::float32);
}

}  // namespace

class TableState final : public Variable {
 public:
  using LookupPointer = std::shared_ptr<LookupState>;

  TableState(const TableOptions& options, std::uint32_t number, std::weak_ptr<Job> job)
      : Variable(options, number, std::move(job)),
        width_(static_cast<std::size_t>(options.dim)),
        gradient_(width_) {
    if (options.cache_rows == 0) return;
    cache_ = std::make_unique<Cache>(
        Cache{{source(), static_cast<std::size_t>(options.cache_rows)}, {options, number}});
  }

  const TableOptions& options() const { return std::get<TableOptions>(declaration()); }
  bool pushed() const override { return !gradient_.empty(); }

  Lookup keep(const IdView& ids) const {
    Lookup kept;
    kept.state_ = look_up(ids, pull_title());
    return kept;
  }

  std::shared_ptr<FutureState> pull(const IdView& ids) {
    const std::shared_ptr<Job> owner = job();
    const ps::Span span = owner->node().span("pull", name());
    const LookupPointer lookup = look_up(ids, pull_title());
    if (!lookup->on_gpu) latest_ = lookup;
    tally().pulled_ids += lookup->given();
    tally().pulled_distinct += std::ssize(lookup->grouping.distinct());
    return cache_ ? cache_->rows.pull(*owner, lookup, tally())
                  : pull_rows(*owner, source(), lookup);
  }

  void push(const IdView& given, const FloatView& gradients) {
    const std::shared_ptr<Job> owner = job();
    const ps::Span span = owner->node().span("push", name());
    const LookupPointer lookup = look_up(given, push_title());
    const Tensor rows = rows_on_host(*lookup, gradients);
    const std::span<const std::int64_t> ids = lookup->grouping.distinct();
    const Tensor sums = owner->allocate({static_cast<std::int64_t>(ids.size()), options().dim});
    // A NaN, an infinity or a huge value survives the sum, so checking the distinct rows is enough.
    const bool moderate = cpu::sum_groups(rows.data<const float>(), lookup->grouping, width_,
                                          sums.data<float>(), &owner->pool());
    if (const std::optional<std::size_t> bad = moderate ? std::nullopt : first_not_finite(rows)) {
      fail("{}: expected finite float32 gradients, got {} for id {}", push_title(),
           std::isnan(floats_of(rows)[*bad]) ? "NaN" : "infinity",
           ids[lookup->grouping.inverse()[*bad / width_]]);
    }
    StepGradient::Push push = {lookup, share(sums)};
    if (!moderate || !gradient_.empty() || options().wire != DType::float32) {
      if (const auto overflow = gradient_.overflow(push, gradient_limit()))
        fail_overflow(*overflow);
    }
    if (options().min_count > 1) push.counts = ps::Array(lookup->counts());
    if (limited()) reserve_rows(*owner, lookup);
    gradient_.add(std::move(push));
    tally().pushed_ids += lookup->given();
    tally().pushed_distinct += std::ssize(ids);
  }

  void push_slices(const IndexedSlices& slices) {
    if (slices.rows() && options().rows && slices.rows() != options().rows) {
      fail("{}: expected slices of {} rows, got slices of {}", push_title(), *options().rows,
           *slices.rows());
    }
    push(slices.ids(), slices.values());
  }

  void push_dense(const Tensor& dense) {
    if (!options().rows)
      fail("{}: a dense gradient needs a table declared with rows", push_title());
    const Tensor rows = checked_gradient(dense, {*options().rows, options().dim});
    std::vector<std::int64_t> ids(static_cast<std::size_t>(*options().rows));
    std::iota(ids.begin(), ids.end(), 0);
    push(ids, rows.to(Device()));
  }

  void assign(const IdView& given, const FloatView& values) {
    const std::string title = "assign to " + ps::title_of(declaration());
    if (given.lookup_ != nullptr) fail("{}: expected ids, got a lookup", title);
    const Tensor ids = widen_ids(given.tensor_, title).to(Device()).contiguous();
    const Tensor rows =
        checked(values, join(ids.shape(), {options().dim}), title, "block").to(Device());
    if (options().rows) require_ids_below(id_span(ids), *options().rows, title);
    if (const std::optional<std::size_t> bad = first_not_finite(rows)) {
      fail("{}: expected finite float32 rows, got a NaN or infinity for id {}", title,
           id_span(ids)[*bad / width_]);
    }
    const std::shared_ptr<Job> owner = job();
    const ps::Span span = owner->node().span("assign", name());
    owner->finish_steps();
    if (cache_) cache_->gradients.before_assign(*owner, options().optimizer);
    assign_rows(*owner, number(), {id_span(ids), floats_of(rows)}, width_);
    if (!cache_) return;
    cache_->gradients.discard(id_span(ids));
    cache_->rows.forget();
  }

  std::vector<ps::Update> empty_cache(const Job& job) override {
    if (!cache_) return {};
    cache_->rows.forget();
    return cache_->gradients.take_all(job, options().optimizer);
  }

  void send_cache(Job& job) override {
    if (cache_) cache_->gradients.send_early(job, options().optimizer);
  }

 private:
  RowSource source() const { return {number(), width_, options().wire}; }

  LookupPointer look_up(const IdView& ids, const std::string& title) const {
    const std::shared_ptr<Job> owner = job();
    LookupPointer lookup;
    if (ids.lookup_ != nullptr) {
      lookup = ids.lookup_->state_;
      if (!lookup || lookup->shards() != owner->shards())
        fail("{}: the lookup is not from this job", title);
    } else {
      const Tensor packed = widen_ids(ids.tensor_, title).contiguous();
      const bool same = latest_ && !packed.device().is_cuda() && latest_->shape == packed.shape() &&
                        latest_->matches(id_span(packed));
      lookup = same ? latest_ : owner->lookups().make(packed, owner->shards());
    }
    if (options().rows) require_ids_below(lookup->grouping.distinct(), *options().rows, title);
    return lookup;
  }

  /// A gradient row for each id that the host sees: from a GPU, only the distinct rows' sums come.
  Tensor rows_on_host(const LookupState& lookup, const FloatView& gradients) const {
    const std::optional<LookupState::OnGpu>& on_gpu = lookup.on_gpu;
    const std::int64_t dim = options().dim;
    Tensor rows = checked_gradient(gradients, join(on_gpu ? on_gpu->shape : lookup.shape, {dim}));
    const Device home = on_gpu ? on_gpu->groups.inverse.device() : Device();
    // Another stream will do: a batch may be looked up and pulled beside the work on the last one.
    if (rows.device().index() == home.index()) rows = rows.to(home);
    require_on(home, rows, push_title(), "the gradient with its ids");
    if (!on_gpu) return rows;
    const Tensor sums = Tensor::empty({lookup.shape[0], dim}, DType::float32, rows.device());
    gpu::backend().sum_groups(on_gpu->groups, rows.reshape({-1, dim}), sums);
    return sums.to(Device());
  }

  /// Throws Error if a shard has no room for the rows that these ids would make.
  void reserve_rows(Job& job, const LookupPointer& lookup) const {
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

  [[noreturn]] void fail_overflow(const StepGradient::Overflow& overflow) const {
    if (!(std::abs(overflow.total) <= std::numeric_limits<float>::max())) {
      fail("{}: this worker's gradients for id {} add up to infinity in float32", push_title(),
           overflow.id);
    }
    const auto total = static_cast<float>(overflow.total);
    fail("{}: this worker's gradient for id {} comes to {}, {}", push_title(), overflow.id, total,
         why_too_large(total));
  }

  void take_gradient(const Job& job, std::vector<ps::Update>& updates) override {
    gradient_.take(updates, job.buffers());
  }

  void discard_gradient() override {
    gradient_ = StepGradient(width_);
    if (cache_) cache_->gradients.restart();
  }

  void filter(Job& job, std::vector<ps::Update>& updates) override {
    if (cache_) cache_->gradients.filter(job, options().optimizer, updates);
  }

  std::size_t width_;
  /// Of the latest pull.
  LookupPointer latest_;
  StepGradient gradient_;
  std::unique_ptr<Cache> cache_;
};

std::shared_ptr<Variable> make_variable(const TableOptions& options, std::uint32_t number,
                                        std::weak_ptr<Job> job) {
  return std::make_shared<TableState>(options, number, std::move(job));
}

}  // namespace detail

Table::Table(std::shared_ptr<detail::Variable> state)
    : state_(std::static_pointer_cast<detail::TableState>(std::move(state))) {}

const TableOptions& Table::options() const { return state_->options(); }

Lookup Table::lookup(const IdView& ids) const { return state_->keep(ids); }
Tensor Table::pull(const IdView& ids) const { return pull_async(ids).get(); }
Future Table::pull_async(const IdView& ids) const { return Future(state_->pull(ids)); }

void Table::push(const IdView& ids, const FloatView& gradients) const {
  state_->push(ids, gradients);
}
void Table::push(const IndexedSlices& gradients) const { state_->push_slices(gradients); }
void Table::push(const Tensor& dense) const { state_->push_dense(dense); }

void Table::assign(const IdView& ids, const FloatView& rows) const { state_->assign(ids, rows); }

void Table::set_lr(double lr) const { state_->set_lr(lr); }

}  // namespace gradsum
