#include "examples/train/deepfm.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "examples/train/bags.h"
#include "examples/train/loss.h"

namespace gradsum::train {

DeepFm::DeepFm(Worker& worker, const Problem& problem, const Settings& settings)
    : labels_(problem.labels),
      settings_(settings),
      fields_(problem.parser->fields()),
      weights_(worker.table(settings.table("weights", 1))),
      factors_(worker.table(settings.table("factors", settings.dim))) {
  std::int64_t inputs = fields_ * settings.dim;
  for (const std::int64_t outputs : {64, 32, 1}) {
    const std::string name = fmt::format("layer{}.", layers_.size());
    // A network that starts quiet lets the pairs fit what they can before it starts to overfit.
    const Normal init{.std = 0.5 / std::sqrt(static_cast<double>(inputs))};
    layers_.push_back(
        {.weights = worker.parameter(settings.parameter(name + "weights", {inputs, outputs}, init)),
         .bias = worker.parameter(settings.parameter(name + "bias", {outputs}, Zeros{}))});
    inputs = outputs;
  }
}

std::vector<Parameter> DeepFm::parameters() const {
  std::vector<Parameter> all;
  for (const Layer& layer : layers_) all.insert(all.end(), {layer.weights, layer.bias});
  return all;
}

DeepFm::Pulls DeepFm::pull(const Batch& batch, bool stored_only) const {
  const Tensor ids = Tensor::from(batch.ids).to(settings_.device);
  Pulls pulls;
  const Tape& tape = pulls.tape;
  pulls.weights = stored_only ? tape.constant(weights_.pull_stored(ids)) : tape.pull(weights_, ids);
  pulls.factors = stored_only ? tape.constant(factors_.pull_stored(ids)) : tape.pull(factors_, ids);
  for (const Layer& layer : layers_) {
    pulls.layers.emplace_back(tape.pull(layer.weights), tape.pull(layer.bias));
  }
  return pulls;
}

void DeepFm::fetch(const Batch& batch) { fetched_ = pull(batch, false); }

// The tape would not recognise ids on a GPU again.
void DeepFm::prefetch(const Batch& batch) {
  if (!settings_.device.is_cuda()) factors_.prefetch(weights_.prefetch(batch.ids));
}

std::span<const float> DeepFm::forward(const Batch& batch) {
  const Pulls pulls = std::exchange(fetched_, std::nullopt).value();
  return compute(batch, pulls);
}

std::span<const float> DeepFm::score(const Batch& batch) {
  return compute(batch, pull(batch, true));
}

std::span<const float> DeepFm::compute(const Batch& batch, const Pulls& pulls) {
  const auto examples = static_cast<std::int64_t>(batch.size());
  const std::int64_t dim = settings_.dim;
  const Device& device = settings_.device;

  tape_ = pulls.tape;
  const Value& v = pulls.factors;                // (features, dim)
  const Value w = reshape(pulls.weights, {-1});  // (features)

  const Value norms = sum(v * v, 1);

  // The products of all pairs are half of the squared sum, less each term's product with itself.
  Value fields = v;
  Value singles;
  if (is_one_hot(batch, fields_)) {
    singles = sum(reshape(w - 0.5 * norms, {examples, fields_}), 1);
  } else {
    // Examples differ in length, so their features are summed in bags, which multiply each by its
    // x.
    const Value x = tape_.constant(Tensor::from(batch.values).to(device));
    fields = pooled_lookup(v, bags_by_field(batch, fields_, device));
    singles = pooled_lookup(w - 0.5 * x * norms, bags_by_example(batch, device));
  }
  const Value sums = sum(reshape(fields, {examples, fields_, dim}), 1);
  const Value fm = singles + 0.5 * sum(sums * sums, 1);

  const Value deep = network(pulls, reshape(fields, {examples, fields_ * dim}));
  scores_ = fm + reshape(deep, {examples}) + labels_.base_score();
  sizes_ = w * w + norms;
  host_scores_ = scores_.tensor().to_vector<float>();
  return host_scores_;
}

Value DeepFm::network(const Pulls& pulls, Value activations) {
  for (std::size_t i = 0; i < pulls.layers.size(); ++i) {
    const auto& [weights, bias] = pulls.layers[i];
    activations = dot(i == 0 ? activations : relu(activations), weights) + bias;
  }
  return activations;
}

double DeepFm::backward(const Batch& batch) {
  const Value factors = tape_.constant(penalties(batch, settings_.l2 / 2, settings_.device));
  tape_.backward(summed_loss(tape_, scores_, batch, labels_) + sum(factors * sizes_));
  tape_.push();
  return reported_loss(host_scores_, batch, labels_);
}

}  // namespace gradsum::train
