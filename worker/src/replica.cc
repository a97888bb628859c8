#include "worker/src/replica.h"

#include <utility>

#include "core/src/fail.h"
#include "kernels/src/backend.h"
#include "kernels/src/update_rule.h"
#include "ps/src/server/first_values.h"
#include "worker/src/collectives/dense.h"

namespace gradsum::detail {
namespace {

void apply(Replica& replica, const Tensor& gradient, ThreadPool& pool) {
  const Device& device = replica.options.device;
  if (!backend(device).all_finite(gradient)) {
    fail("step: the workers' gradients for {} add up to infinity in float32",
         ps::title_of(replica.options));
  }
  const bool finite = backend(device).update_rows(
      replica.options.optimizer, ++replica.optimizer_steps, replica.storage,
      Tensor::zeros({1}, DType::int64, device), gradient.reshape({1, gradient.size()}), &pool);
  if (!finite) fail("step: {}", ps::overflow_in(replica.options));
}

}  // namespace

Replica::Replica(const ParameterOptions& declared) : options(declared) {
  const auto count = static_cast<std::size_t>(options.shape.elements());
  const Tensor first =
      Tensor::empty({1, static_cast<std::int64_t>(count + state_width(options.optimizer, count))});
  ps::FirstValues(options.init, options.seed, options.name).fill(0, {first.data<float>(), count});
  initialise_state(options.optimizer, count, first.data<float>() + count);
  storage = first.to(options.device);
}

Tensor Replica::values() const {
  return storage.slice(1, 0, options.shape.elements()).clone().reshape(options.shape);
}

std::vector<std::optional<double>> agreed_lrs(const Group& group,
                                              std::span<const std::optional<double>> own) {
  // For each member and place, whether it has set a rate and which. Others' entries add zero.
  std::vector<double> rates(2 * own.size() * static_cast<std::size_t>(group.size()));
  for (std::size_t i = 0; i < own.size(); ++i) {
    const std::size_t entry = static_cast<std::size_t>(group.self()) * own.size() + i;
    rates[2 * entry] = own[i] ? 1 : 0;
    rates[2 * entry + 1] = own[i].value_or(0);
  }
  const Tensor mine = Tensor::from(rates);
  rates = allreduce_among(group, {&mine, 1}, 1).front().to_vector<double>();
  std::vector<std::optional<double>> agreed(own.size());
  for (std::size_t entry = rates.size() / 2; entry-- > 0;) {
    if (rates[2 * entry] != 0) agreed[entry % own.size()] = rates[2 * entry + 1];
  }
  return agreed;
}

void step_replicas(Job& job, std::span<Replica* const> replicas) {
  if (replicas.empty()) return;
  const auto prepare = [&] {
    Group::Intent intent{"step"};
    for (const Replica* replica : replicas) {
      if (!replica->options.device.is_cuda()) continue;
      intent.use(replica->options.device, "step");
      intent.purpose += fmt::format(" with {} on a GPU", ps::title_of(replica->options));
    }
    return intent;
  };
  const Group group(job, "step", prepare, Caches::keep);

  // For each parameter, how many workers have pushed to it, and how many have set its rate.
  std::vector<std::int32_t> flags;
  for (const Replica* replica : replicas) {
    flags.insert(flags.end(), {replica->gradient.defined() ? 1 : 0, replica->lr ? 1 : 0});
  }
  const Tensor own_flags = Tensor::from(flags);
  flags = allreduce_among(group, {&own_flags, 1}, 1).front().to_vector<std::int32_t>();

  for (const Reduce reduce : {Reduce::sum, Reduce::mean}) {
    std::vector<Replica*> pushed;
    std::vector<Tensor> gradients;
    for (std::size_t i = 0; i < replicas.size(); ++i) {
      ParameterOptions& options = replicas[i]->options;
      if (options.reduce != reduce) continue;
      if (flags[2 * i + 1] > 0) {
        const std::optional<double> own = std::exchange(replicas[i]->lr, std::nullopt);
        options.optimizer =
            ps::with_lr(options.optimizer, agreed_lrs(group, {&own, 1})[0].value(), "set_lr");
      }
      if (flags[2 * i] == 0) continue;
      pushed.push_back(replicas[i]);
      const Tensor own = std::exchange(replicas[i]->gradient, {});
      // -0 + x is x for every x, so a worker without a gradient changes no bit of the sum.
      gradients.push_back(
          own.defined() ? own : Tensor::full(options.shape, -0.0, DType::float32, options.device));
    }
    gradients = allreduce_among(group, gradients, reduce == Reduce::mean ? group.size() : 1);
    for (std::size_t i = 0; i < pushed.size(); ++i) apply(*pushed[i], gradients[i], job.pool());
  }
}

}  // namespace gradsum::detail
