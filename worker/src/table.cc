#include <gradsum/worker/table.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/rows.h"
#include "worker/src/job.h"
#include "worker/src/step_gradient.h"
#include "worker/src/table_pull.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace detail {
namespace {

/// In pieces, so that no message grows with the table.
void assign_rows(Job& job, std::uint32_t table, std::span<const std::int64_t> ids,
                 const float* rows, std::size_t width) {
  job.finish_steps();
  const std::size_t piece =
      (std::size_t{16} << 20) / (sizeof(std::int64_t) + width * sizeof(float));
  for (std::size_t first = 0; first < ids.size(); first += piece) {
    std::vector<std::vector<std::int64_t>> dealt_ids(static_cast<std::size_t>(job.shards()));
    std::vector<std::vector<float>> dealt_rows(dealt_ids.size());
    for (std::size_t i = first; i < std::min(first + piece, ids.size()); ++i) {
      const int shard = ps::shard_of(ids[i], job.shards());
      dealt_ids[shard].push_back(ids[i]);
      dealt_rows[shard].insert(dealt_rows[shard].end(), rows + i * width, rows + (i + 1) * width);
    }
    ps::Client::Outbox requests;
    for (int shard = 0; shard < job.shards(); ++shard) {
      // Even with no rows, so that all shards know that the table has changed.
      requests.push_back({.peer = shard,
                          .body = ps::Assign{table, ps::Array(std::move(dealt_ids[shard])),
                                             ps::Array(std::move(dealt_rows[shard]))}});
    }
    job.complete(*job.node().start("assign", std::move(requests), 0));
  }
}

std::size_t first_not_finite(const Tensor& tensor) {
  const std::span values(tensor.data<const float>(), static_cast<std::size_t>(tensor.size()));
  return std::ranges::find_if(values, [](float x) { return !std::isfinite(x); }) - values.begin();
}

}  // namespace

class TableState final : public Variable {
 public:
  using LookupPointer = std::shared_ptr<LookupState>;

  TableState(const TableOptions& options, std::uint32_t number, std::weak_ptr<Job> job)
      : Variable(options, number, std::move(job)),
        width_(static_cast<std::size_t>(options.dim)),
        gradient_(width_) {}

  const TableOptions& options() const { return std::get<TableOptions>(declaration()); }
  bool pushed() const override { return !gradient_.empty(); }

  Lookup keep(const IdView& ids) const {
    Lookup kept;
    kept.state_ = look_up(ids, pull_title());
    return kept;
  }

  std::shared_ptr<FutureState> pull(const IdView& ids) {
    const std::shared_ptr<Job> owner = job();
    const LookupPointer lookup = look_up(ids, pull_title());
    if (!lookup->on_gpu) latest_ = lookup;
    return pull_rows(*owner, number(), width_, lookup);
  }

  void push(const IdView& given, const GradientView& gradients) {
    const std::shared_ptr<Job> owner = job();
    const LookupPointer lookup = look_up(given, push_title());
    const Tensor rows = rows_on_host(*lookup, gradients);
    const std::span<const std::int64_t> ids = lookup->grouping.distinct();
    const Tensor sums = owner->allocate({static_cast<std::int64_t>(ids.size()), options().dim});
    // A NaN or infinity survives the sum, so checking the distinct rows is enough.
    if (!cpu::sum_groups(rows.data<const float>(), lookup->grouping, width_, sums.data<float>(),
                         &owner->pool())) {
      const std::size_t bad = first_not_finite(rows);
      if (bad == static_cast<std::size_t>(rows.size())) {
        fail_overflow(ids[first_not_finite(sums) / width_]);
      }
      const float value = rows.data<const float>()[bad];
      fail("{}: expected finite float32 gradients, got {} for id {}", push_title(),
           std::isnan(value) ? "NaN" : "infinity", ids[lookup->grouping.inverse()[bad / width_]]);
    }
    if (const std::optional<std::int64_t> id = gradient_.add(lookup, sums)) fail_overflow(*id);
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

  void assign(const IdView& given, const GradientView& values) const {
    const std::string title = "assign to " + ps::title_of(declaration());
    if (given.lookup_ != nullptr) fail("{}: expected ids, got a lookup", title);
    const Tensor ids = widen_ids(given.tensor_, title).to(Device()).contiguous();
    const Tensor rows =
        checked(values, join(ids.shape(), {options().dim}), title, "block").to(Device());
    if (options().rows) require_ids_below(id_span(ids), *options().rows, title);
    if (const std::size_t bad = first_not_finite(rows); bad < share(rows).size()) {
      fail("{}: expected finite float32 rows, got a NaN or infinity for id {}", title,
           id_span(ids)[bad / width_]);
    }
    assign_rows(*job(), number(), id_span(ids), rows.data<const float>(), width_);
  }

 private:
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
  Tensor rows_on_host(const LookupState& lookup, const GradientView& gradients) const {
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

  [[noreturn]] void fail_overflow(std::int64_t id) const {
    fail("{}: this worker's gradients for id {} add up to infinity in float32", push_title(), id);
  }

  void take_gradient(std::vector<ps::Update>& updates) override { gradient_.take(updates); }

  std::size_t width_;
  /// Of the latest pull.
  LookupPointer latest_;
  StepGradient gradient_;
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

void Table::push(const IdView& ids, const GradientView& gradients) const {
  state_->push(ids, gradients);
}
void Table::push(const IndexedSlices& gradients) const { state_->push_slices(gradients); }
void Table::push(const Tensor& dense) const { state_->push_dense(dense); }

void Table::assign(const IdView& ids, const GradientView& rows) const { state_->assign(ids, rows); }

void Table::set_lr(double lr) const { state_->set_lr(lr); }

}  // namespace gradsum
