#include "worker/src/replicated_parameter.h"

#include <cstring>
#include <utility>

#include "core/src/fail.h"
#include "kernels/src/backend.h"
#include "kernels/src/update_rule.h"
#include "ps/src/storage/first_values.h"
#include "worker/src/collectives/dense.h"

namespace gradsum::detail {
namespace {

void apply(ReplicatedParameter& replica, const Tensor& gradient, ThreadPool& pool) {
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

ReplicatedParameter::ReplicatedParameter(const ParameterOptions& declared) : options(declared) {
  const auto count = static_cast<std::size_t>(options.shape.elements());
  const Tensor first =
      Tensor::empty({1, static_cast<std::int64_t>(count + state_width(options.optimizer, count))});
  ps::FirstValues(options.init, options.seed, options.name).fill(0, {first.data<float>(), count});
  initialise_state(options.optimizer, count, first.data<float>() + count);
  storage = first.to(options.device);
}

Tensor ReplicatedParameter::values() const {
  return storage.slice(1, 0, options.shape.elements()).clone().reshape(options.shape);
}

std::vector<std::optional<double>> agreed_lrs(Job& job,
                                              std::span<const std::optional<double>> own) {
  // They travel as notes of a meeting, so that a save needs no connection between the workers.
  struct Rate {
    std::size_t place;
    double lr;
  };
  std::string note;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const Rate rate = {i, own[i].value_or(0)};
    if (own[i]) note.append(reinterpret_cast<const char*>(&rate), sizeof rate);
  }
  const auto prepare = [&] { return Group::Intent{.purpose = "set_lr", .note = note}; };
  const Group group(job, "set_lr", prepare, Ordering::within_step);
  std::vector<std::optional<double>> agreed(own.size());
  for (int member = group.size(); member-- > 0;) {
    for (std::string_view rest = group.note(member); rest.size() >= sizeof(Rate);
         rest.remove_prefix(sizeof(Rate))) {
      Rate rate{};
      std::memcpy(&rate, rest.data(), sizeof rate);
      agreed.at(rate.place) = rate.lr;
    }
  }
  return agreed;
}

void step_replicas(Job& job, std::span<ReplicatedParameter* const> replicas) {
  if (replicas.empty()) return;
  const auto prepare = [&] {
    Group::Intent intent{"step"};
    for (const ReplicatedParameter* replica : replicas) {
      if (!replica->options.device.is_cuda()) continue;
      intent.use(replica->options.device, "step");
      intent.purpose += fmt::format(" with {} on a GPU", ps::title_of(replica->options));
    }
    return intent;
  };
  const Group group(job, "step", prepare, Ordering::within_step);

  // For each parameter, how many workers have pushed to it, and how many have set its rate.
  std::vector<std::int32_t> flags;
  for (const ReplicatedParameter* replica : replicas) {
    flags.insert(flags.end(), {replica->gradient.defined() ? 1 : 0, replica->lr ? 1 : 0});
  }
  const Tensor own_flags = Tensor::from(flags);
  flags = allreduce_among(group, {&own_flags, 1}, 1).front().to_vector<std::int32_t>();

  for (const Reduce reduce : {Reduce::sum, Reduce::mean}) {
    std::vector<ReplicatedParameter*> pushed;
    std::vector<Tensor> gradients;
    for (std::size_t i = 0; i < replicas.size(); ++i) {
      ParameterOptions& options = replicas[i]->options;
      if (options.reduce != reduce) continue;
      if (flags[2 * i + 1] > 0) {
        const std::optional<double> own = std::exchange(replicas[i]->lr, std::nullopt);
        options.optimizer =
            ps::with_lr(options.optimizer, agreed_lrs(job, {&own, 1})[0].value(), "set_lr");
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
