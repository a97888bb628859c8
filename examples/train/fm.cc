#include "examples/train/fm.h"

#include <cstring>

namespace gradsum::train {
namespace {

/// A vector that every 64-bit processor has. Compilers do not vectorise these short loops unaided.
using Float4 = float __attribute__((vector_size(16)));

template <class T>
T load(const float* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(float* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

float total(float value) { return value; }
float total(Float4 value) { return (value[0] + value[1]) + (value[2] + value[3]); }

/// Covers the factors with calls of body<Float4>(first), and any left over with body<float>(first).
template <class Body>
void for_each_block(std::size_t dim, Body body) {
  std::size_t first = 0;
  for (; first + 4 <= dim; first += 4) body.template operator()<Float4>(first);
  for (; first < dim; ++first) body.template operator()<float>(first);
}

}  // namespace

std::span<const float> FmMath::forward(const Batch& batch, std::span<const float> rows,
                                       float bias) {
  const std::size_t width = dim_ + 1;
  const std::span<const float> values = batch.values;
  scores_.resize(batch.size());
  sums_.resize(batch.size() * dim_);
  for (std::size_t example = 0; example < batch.size(); ++example) {
    const std::size_t begin = batch.offsets[example];
    const std::size_t end = batch.offsets[example + 1];
    float score = bias;
    for (std::size_t i = begin; i < end; ++i) score += rows[i * width + dim_] * values[i];
    for_each_block(dim_, [&]<class T>(std::size_t first) {
      T sum{};
      T pairs{};
      for (std::size_t i = begin; i < end; ++i) {
        const T term = load<T>(&rows[i * width + first]) * values[i];
        pairs += term * sum;
        sum += term;
      }
      store(&sums_[example * dim_ + first], sum);
      score += total(pairs);
    });
    scores_[example] = score;
  }
  return scores_;
}

std::span<const float> FmMath::backward(const Batch& batch, std::span<const float> rows,
                                        std::span<const float> score_gradients, float l2) {
  const std::size_t width = dim_ + 1;
  const std::span<const float> values = batch.values;
  if (gradients_.size() < rows.size()) gradients_.resize(rows.size());
  const std::span<float> gradients = std::span(gradients_).first(rows.size());
  for (std::size_t example = 0; example < batch.size(); ++example) {
    const std::size_t begin = batch.offsets[example];
    const std::size_t end = batch.offsets[example + 1];
    const float slope = score_gradients[example];
    for (std::size_t i = begin; i < end; ++i) {
      gradients[i * width + dim_] = slope * values[i] + l2 * rows[i * width + dim_];
    }
    for_each_block(dim_, [&]<class T>(std::size_t first) {
      const T sum = load<T>(&sums_[example * dim_ + first]);
      for (std::size_t i = begin; i < end; ++i) {
        const T factors = load<T>(&rows[i * width + first]);
        const T others = sum - factors * values[i];
        store(&gradients[i * width + first], slope * values[i] * others + l2 * factors);
      }
    });
  }
  return gradients;
}

Fm::Fm(Worker& worker, const Problem& problem, const Settings& settings)
    : labels_(problem.labels),
      l2_(static_cast<float>(settings.l2)),
      table_(worker.table(settings.table("fm", settings.dim + 1))),
      bias_(worker.parameter(settings.parameter("bias", {1}, Zeros{}))),
      math_(static_cast<std::size_t>(settings.dim)) {}

void Fm::fetch(const Batch& batch) {
  const Future bias = bias_.pull_async();
  const Lookup lookup = table_.lookup(batch.ids);
  fetched_.push({.bias = bias, .lookup = lookup, .rows = table_.pull_async(lookup)});
}

std::span<const float> Fm::forward(const Batch& batch) {
  const Pulls pulls = std::move(fetched_.front());
  fetched_.pop();
  lookup_ = pulls.lookup;
  rows_ = pulls.rows.get();
  // With the base score, training starts from the best constant.
  scores_ =
      math_.forward(batch, rows(), labels_.base_score() + *pulls.bias.get().data<const float>());
  return scores_;
}

void Fm::backward(const Batch& batch) {
  score_gradients_.resize(batch.size());
  float bias_gradient = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const float output =
        labels_.task() == Task::classification ? labels_.prediction(scores_[i]) : scores_[i];
    score_gradients_[i] = output - labels_.target(batch.labels[i]);
    bias_gradient += score_gradients_[i];
  }
  table_.push(*lookup_, math_.backward(batch, rows(), score_gradients_, l2_));
  bias_.push(Tensor::borrow(&bias_gradient, {1}));
}

std::span<const float> Fm::rows() const {
  return {rows_.data<const float>(), static_cast<std::size_t>(rows_.size())};
}

}  // namespace gradsum::train
