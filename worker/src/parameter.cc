#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/elementwise.h>
#include <gradsum/worker/table.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/src/fail.h"
#include "kernels/src/backend.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/future.h"
#include "worker/src/job.h"
#include "worker/src/replicated_parameter.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace detail {
namespace {

class ParameterPull final : public FutureState {
 public:
  ParameterPull(Job& job, const ParameterOptions& options, std::uint32_t number)
      : FutureState(job.weak_from_this()),
        shape_(options.shape),
        device_(options.device),
        wire_(options.wire),
        number_(number) {
    ps::Client::Outbox requests;
    for (int shard = 0; shard < job.shards(); ++shard) {
      if (part(shard, job).size() == 0) continue;
      requests.push_back({.peer = shard, .body = ps::Pull{.table = number}});
    }
    call_ = job.node().start("pull", std::move(requests), elements() * element_bytes(wire_));
  }

 private:
  std::size_t elements() const { return static_cast<std::size_t>(shape_.elements()); }
  ps::Range part(int shard, const Job& job) const {
    return ps::part_of(elements(), number_, shard, job.shards());
  }

  Tensor assemble(Job& job, const Tensor& /*out*/) override {
    job.complete(*call_);
    Tensor out;
    for (int shard = 0; shard < job.shards(); ++shard) {
      const ps::Range range = part(shard, job);
      const ps::Rows& rows = rows_from(*call_, shard, range.size(), wire_);
      if (range.size() == elements() && !rows.lent && wire_ == DType::float32) {
        out = view(rows.values, shape_);
        continue;
      }
      if (range.size() == 0 && elements() > 0) continue;
      if (!out.defined()) out = job.allocate(shape_);
      if (wire_ == DType::float32) {
        std::ranges::copy(rows.values.span(), out.data<float>() + range.begin);
      } else {
        ps::widen(rows.narrow.span(), wire_, out.data<float>() + range.begin);
      }
    }
    out = out.to(device_);
    call_.reset();
    return out;
  }

  Shape shape_;
  Device device_;
  DType wire_;
  std::uint32_t number_;
  std::shared_ptr<const ps::Call> call_;
};

}  // namespace

class ParameterState final : public Variable {
 public:
  ParameterState(const ParameterOptions& options, std::uint32_t number, std::weak_ptr<Job> job)
      : Variable(options, number, std::move(job)),
        elements_(static_cast<std::size_t>(options.shape.elements())) {
    if (options.replicated) replica_.emplace(options);
  }

  const ParameterOptions& options() const { return std::get<ParameterOptions>(declaration()); }
  bool pushed() const override { return gradient_.defined(); }
  ReplicatedParameter* replica() override { return replica_ ? &*replica_ : nullptr; }

  std::shared_ptr<FutureState> pull() const {
    const std::shared_ptr<Job> owner = job();
    const ps::Span span = owner->node().span("pull", name());
    if (!replica_) return make_recycled<ParameterPull>(*owner, options(), number());
    const Tensor values = replica_->values();
    if (options().wire != DType::float32) {
      require_below(values, ps::overflow_limit(options().wire), pull_title(), "its value");
    }
    return std::make_shared<FutureState>(as_on_wire(values, options().wire));
  }

  void push(const FloatView& gradient) {
    const std::shared_ptr<Job> owner = job();
    const ps::Span span = owner->node().span("push", name());
    const Tensor values =
        checked_gradient(gradient, options().shape).to(replica_ ? options().device : Device());
    if (!pushed()) {
      const Tensor copy = replica_
                              ? owner->allocate(options().shape, DType::float32, values.device())
                              : owner->allocate_outgoing(options().shape);
      if (!copy_below(values, copy, owner->pool())) {
        if (!finite(copy)) fail_not_finite();
        require_below(copy, gradient_limit(), push_title(), "this worker's gradient");
      }
      gradient_ = copy;
      return;
    }
    if (!finite(values)) fail_not_finite();
    // In double precision, so that the error does not grow with the number of pushes.
    const Tensor total = values.astype(DType::float64);
    add_n({total, gradient_.astype(DType::float64)}, {.out = total, .pool = &owner->pool()});
    const Tensor rounded = total.astype(DType::float32);
    if (!finite(rounded)) {
      fail("{}: this worker's gradients add up to infinity in float32", push_title());
    }
    require_below(rounded, gradient_limit(), push_title(), "this worker's gradient");
    gradient_ = total;
  }

 private:
  static bool finite(const Tensor& tensor) { return backend(tensor.device()).all_finite(tensor); }

  /// Copies, and returns true only if all values are below gradient_limit().
  bool copy_below(const Tensor& from, const Tensor& to, ThreadPool& pool) const {
    if (from.device().is_cuda()) {
      to.copy_from(from);
      return false;
    }
    return cpu::copy_below({from.data<const float>(), elements_}, gradient_limit(),
                           to.data<float>(), &pool);
  }

  [[noreturn]] void fail_not_finite() const {
    fail("{}: expected a finite float32 gradient, got a NaN or infinity", push_title());
  }

  /// `values` are finite.
  void require_below(const Tensor& values, float limit, const std::string& title,
                     const char* noun) const {
    if (std::isinf(limit)) return;
    if (values.device().is_cuda() && finite(as_on_wire(values, options().wire)) &&
        finite(multiply(values, values)))
      return;
    const ps::Array<float> host = share(values.to(Device()));
    if (const std::optional<std::size_t> bad = ps::first_not_below(host.span(), limit)) {
      fail("{}: {} at element {} comes to {}, {}", title, noun, *bad, host.data()[*bad],
           why_too_large(host.data()[*bad]));
    }
  }

  void take_gradient(const Job& /*job*/, ps::Updates& updates) override {
    const Tensor total = std::exchange(gradient_, {}).astype(DType::float32);
    if (replica_) {
      replica_->gradient = as_on_wire(total, options().wire);
      return;
    }
    const ps::Array<float> values = share(total);
    const auto shards = static_cast<int>(updates.size());
    for (int shard = 0; shard < shards; ++shard) {
      const ps::Range range = ps::part_of(elements_, number(), shard, shards);
      updates[shard].gradients = values.part(range.begin, range.end);
    }
  }

  void discard_gradient() override { gradient_ = {}; }

  std::size_t elements_;
  std::optional<ReplicatedParameter> replica_;
  Tensor gradient_;
};

std::shared_ptr<Variable> make_variable(const ParameterOptions& options, std::uint32_t number,
                                        std::weak_ptr<Job> job) {
  return std::make_shared<ParameterState>(options, number, std::move(job));
}

}  // namespace detail

Parameter::Parameter(std::shared_ptr<detail::Variable> state)
    : state_(std::static_pointer_cast<detail::ParameterState>(std::move(state))) {}

const ParameterOptions& Parameter::options() const { return state_->options(); }
Tensor Parameter::pull() const { return pull_async().get(); }
Future Parameter::pull_async() const { return Future(state_->pull()); }
void Parameter::push(const FloatView& gradient) const { state_->push(gradient); }
void Parameter::set_lr(double lr) const { state_->set_lr(lr); }

}  // namespace gradsum
