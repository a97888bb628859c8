#include "examples/train/gpu_fm.h"

#include <utility>
#include "examples/train/bags.h"
#include "examples/train/loss.h"

namespace gradsum::train {

GpuFm::GpuFm(Worker& worker, const Problem& problem, const Settings& settings)
    : labels_(problem.labels),
      settings_(settings),
      table_(worker.table(settings.table("fm", settings.dim + 1))),
      bias_(worker.parameter(settings.parameter("bias", {1}, Zeros{}))) {}

void GpuFm::fetch(const Batch& batch) {
  const Tape tape;
  const Value bias = tape.pull(bias_);
  const Lookup lookup = ahead_ ? *std::exchange(ahead_, std::nullopt)
                               : table_.lookup(Tensor::from(batch.ids).to(settings_.device));
  fetched_ = Pulls{.tape = tape, .bias = bias, .lookup = lookup, .rows = table_.pull_async(lookup)};
}

void GpuFm::prefetch(const Batch& batch) {
  ahead_ = table_.prefetch(Tensor::from(batch.ids).to(settings_.device));
}

std::span<const float> GpuFm::forward(const Batch& batch) {
  const Pulls pulls = std::exchange(fetched_, std::nullopt).value();
  tape_ = pulls.tape;
  lookup_ = pulls.lookup;
  rows_ = pulls.rows.get();
  return compute(batch, pulls.bias);
}

std::span<const float> GpuFm::score(const Batch& batch) {
  tape_ = Tape();
  const Value bias = tape_.pull(bias_);
  rows_ = table_.pull_stored(Tensor::from(batch.ids).to(settings_.device));
  return compute(batch, bias);
}

std::span<const float> GpuFm::compute(const Batch& batch, const Value& bias) {
  const std::int64_t dim = settings_.dim;
  const Bags bags = bags_by_example(batch, settings_.device);
  factors_ = tape_.leaf(rows_.slice(1, 0, dim));
  weights_ = tape_.leaf(rows_.slice(1, dim, dim + 1));

  // The products of all pairs are half of the squared sum, less each term's product with itself.
  const Value sums = pooled_lookup(factors_, bags);
  const Value own = 0.5 * tape_.constant(bags.weights) * sum(factors_ * factors_, 1);
  scores_ = pooled_lookup(reshape(weights_, {-1}) - own, bags) + 0.5 * sum(sums * sums, 1) + bias +
            labels_.base_score();
  host_scores_ = scores_.tensor().to_vector<float>();
  return host_scores_;
}

double GpuFm::backward(const Batch& batch) {
  const std::int64_t dim = settings_.dim;
  tape_.backward(summed_loss(tape_, scores_, batch, labels_));
  const Tensor gradient = multiply(
      rows_, penalties(batch, settings_.l2, settings_.device).reshape({rows_.shape()[0], 1}));
  add_n({tape_.gradient(factors_)}, {.out = gradient.slice(1, 0, dim), .accumulate = true});
  add_n({tape_.gradient(weights_)}, {.out = gradient.slice(1, dim, dim + 1), .accumulate = true});
  table_.push(*lookup_, gradient);
  tape_.push();
  return reported_loss(host_scores_, batch, labels_);
}

}  // namespace gradsum::train
