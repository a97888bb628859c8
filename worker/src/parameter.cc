#include <gradsum/kernels/add_n.h>
#include <gradsum/worker/table.h>

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "kernels/src/backend.h"
#include "worker/src/future.h"
#include "worker/src/job.h"
#include "worker/src/replica.h"
#include "worker/src/variable.h"

namespace gradsum {
namespace detail {

class ParameterState final : public Variable {
 public:
  ParameterState(const ParameterOptions& options, std::uint32_t number, std::weak_ptr<Job> job)
      : Variable(options, number, std::move(job)),
        elements_(static_cast<std::size_t>(options.shape.elements())) {
    if (options.replicated) replica_.emplace(options);
  }

  const ParameterOptions& options() const { return std::get<ParameterOptions>(declaration()); }
  bool pushed() const override { return gradient_.defined(); }
  Replica* replica() override { return replica_ ? &*replica_ : nullptr; }

  std::shared_ptr<FutureState> pull() const {
    const std::shared_ptr<Job> owner = job();
    if (replica_) return std::make_shared<FutureState>(replica_->values());
    ps::Client::Outbox requests;
    for (int shard = 0; shard < owner->shards(); ++shard) {
      if (part(shard, owner->shards()).size() == 0) continue;
      requests.push_back({.peer = shard, .body = ps::Pull{.table = number()}});
    }
    // The job owns this object, and is alive whenever a future assembles.
    return std::make_shared<FutureState>(
        owner, owner->node().start("pull", std::move(requests), elements_ * sizeof(float)),
        [this](Job& job, const ps::Call& call) {
          return assemble(job, call).to(options().device);
        });
  }

  void push(const GradientView& gradient) {
    const std::shared_ptr<Job> owner = job();
    const Tensor values =
        checked_gradient(gradient, options().shape).to(replica_ ? options().device : Device());
    if (!finite(values)) {
      fail("{}: expected a finite float32 gradient, got a NaN or infinity", push_title());
    }
    if (!pushed()) {
      gradient_ = owner->allocate(options().shape, DType::float32, values.device());
      gradient_.copy_from(values);
      return;
    }
    // In double precision, so that the error does not grow with the number of pushes.
    const Tensor total = values.astype(DType::float64);
    add_n({total, gradient_.astype(DType::float64)}, {.out = total, .pool = &owner->pool()});
    if (!finite(total.astype(DType::float32))) {
      fail("{}: this worker's gradients add up to infinity in float32", push_title());
    }
    gradient_ = total;
  }

 private:
  static bool finite(const Tensor& tensor) { return backend(tensor.device()).all_finite(tensor); }

  ps::Range part(int shard, int shards) const {
    return ps::part_of(elements_, number(), shard, shards);
  }

  Tensor assemble(Job& job, const ps::Call& call) const {
    Tensor out;
    for (int shard = 0; shard < job.shards(); ++shard) {
      const ps::Range range = part(shard, job.shards());
      const ps::Array<float> values = values_from(call, shard, range.size());
      if (range.size() == elements_) return view(values, options().shape);
      if (range.size() == 0) continue;
      if (!out.defined()) out = job.allocate(options().shape);
      std::ranges::copy(values.span(), out.data<float>() + range.begin);
    }
    return out;
  }

  void take_gradient(std::vector<ps::Update>& updates) override {
    const Tensor total = std::exchange(gradient_, {}).astype(DType::float32);
    if (replica_) {
      replica_->gradient = total;
      return;
    }
    const ps::Array<float> values = share(total);
    const auto shards = static_cast<int>(updates.size());
    for (int shard = 0; shard < shards; ++shard) {
      const ps::Range range = part(shard, shards);
      updates[shard].gradients = values.part(range.begin, range.end);
    }
  }

  std::size_t elements_;
  std::optional<Replica> replica_;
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
void Parameter::push(const GradientView& gradient) const { state_->push(gradient); }
void Parameter::set_lr(double lr) const { state_->set_lr(lr); }

}  // namespace gradsum
