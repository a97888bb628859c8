#include "worker/src/replica.h"

#include <algorithm>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"
#include "worker/src/collectives/dense.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

/// The learning rate that the first member to set one has set.
double agreed_lr(const Group& group, std::optional<double> own) {
  const Tensor rates = Tensor::zeros({group.size(), 2}, DType::float64);
  rates.slice(0, group.self(), group.self() + 1)
      .copy_from(Tensor::from(std::vector<double>{own ? 1.0 : 0.0, own.value_or(0)}));
  const Tensor all = allreduce_among(group, {&rates, 1}, 1).front();
  const auto* rate = all.data<const double>();
  while (rate[0] == 0) rate += 2;
  return rate[1];
}

}  // namespace

Replicas::Replicas(ThreadPool& pool, const BufferPool& buffers)
    : options_{.pool = &pool, .buffers = buffers}, catalog_(options_) {}

std::uint32_t Replicas::declare(const ParameterOptions& options) {
  ParameterOptions whole = options;
  whole.replicated = false;
  const auto number = static_cast<std::uint32_t>(declared_.size());
  catalog_.declare({.table = number, .declaration = whole});
  declared_.push_back(options);
  return number;
}

ps::Array<float> Replicas::pull(std::uint32_t number) { return catalog_.pull({.table = number}); }

void Replicas::step(Job& job, std::span<const ps::Update> updates) {
  if (declared_.empty()) return;
  const Group group(job, "step", [] { return Group::Intent{"step"}; });
  ps::Step step;
  for (std::uint32_t number = 0; number < declared_.size(); ++number) {
    step.updates.push_back({.table = number});
  }
  for (const ps::Update& update : updates) step.updates[update.table] = update;

  // For each parameter, how many workers have pushed to it, and how many have set its rate.
  std::vector<std::int32_t> flags;
  for (const ps::Update& update : step.updates) {
    flags.insert(flags.end(), {update.pushed ? 1 : 0, update.lr ? 1 : 0});
  }
  const Tensor own_flags = Tensor::from(flags);
  flags = allreduce_among(group, {&own_flags, 1}, 1).front().to_vector<std::int32_t>();

  for (const Reduce reduce : {Reduce::sum, Reduce::mean}) {
    std::vector<ps::Update*> pushed;
    std::vector<Tensor> gradients;
    for (ps::Update& update : step.updates) {
      const ParameterOptions& options = declared_[update.table];
      if (options.reduce != reduce) continue;
      const std::size_t first_flag = 2 * std::size_t{update.table};
      if (flags[first_flag + 1] > 0) update.lr = agreed_lr(group, update.lr);
      if (flags[first_flag] == 0) continue;
      pushed.push_back(&update);
      // -0 + x is x for every x, so a worker without a gradient changes no bit of the sum.
      gradients.push_back(update.pushed ? view(update.gradients, options.shape)
                                        : Tensor::full(options.shape, -0.0));
    }
    gradients = allreduce_among(group, gradients, reduce == Reduce::mean ? group.size() : 1);
    for (std::size_t i = 0; i < pushed.size(); ++i) {
      pushed[i]->pushed = true;
      pushed[i]->gradients = share(gradients[i]);
      if (!cpu::all_finite(pushed[i]->gradients.span())) {
        fail("step: the workers' gradients for {} add up to infinity in float32",
             ps::title_of(declared_[pushed[i]->table]));
      }
    }
  }
  const ps::Step* const only = &step;
  catalog_.apply({&only, 1}, 1);
}

}  // namespace gradsum::detail
