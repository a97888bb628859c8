#include "examples/train/fm.h"

#include <array>
#include <cstring>
#include <utility>

#include "examples/train/metrics.h"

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

/// `count` values of type T side by side in a row, which one pass over an example's features
/// covers. Their chains of additions overlap. With `weighted` the pass does the row's weight too.
template <class T, std::size_t count, bool weighted>
struct Block {
  using Value = T;
  static constexpr std::size_t values = count;
  static constexpr std::size_t stride = sizeof(T) / sizeof(float);
  static constexpr bool has_weight = weighted;

  std::size_t first;
};

/// Covers a row with calls of body(Block), of which the first has the weight.
template <class Body>
void for_each_block(std::size_t dim, Body body) {
  std::size_t first = dim >= 8 ? 8 : 0;
  first > 0 ? body(Block<Float4, 2, true>{0}) : body(Block<float, 0, true>{0});
  for (; first + 8 <= dim; first += 8) body(Block<Float4, 2, false>{first});
  for (; first + 4 <= dim; first += 4) body(Block<Float4, 1, false>{first});
  for (; first < dim; ++first) body(Block<float, 1, false>{first});
}

}  // namespace

std::span<const float> FmMath::forward(const Batch& batch, std::span<const float> rows,
                                       float bias) {
  const std::size_t dim = dim_;
  scores_.resize(batch.size());
  sums_.resize(batch.size() * dim);
  for (std::size_t example = 0; example < batch.size(); ++example) {
    const std::size_t begin = batch.offsets[example];
    const auto values = std::span(batch.values).first(batch.offsets[example + 1]).subspan(begin);
    float score = bias;
    for_each_block(dim, [&]<class B>(B block) {
      using T = B::Value;
      std::array<T, B::values> sums{};
      std::array<T, B::values> pairs{};
      const float* row = rows.data() + begin * (dim + 1);
      for (const float value : values) {
        if constexpr (B::has_weight) score += row[dim] * value;
        for (std::size_t k = 0; k != B::values; ++k) {
          const T term = load<T>(row + block.first + k * B::stride) * value;
          pairs[k] += term * sums[k];
          sums[k] += term;
        }
        row += dim + 1;
      }
      for (std::size_t k = 0; k != B::values; ++k) {
        store(&sums_[example * dim + block.first + k * B::stride], sums[k]);
        score += total(pairs[k]);
      }
    });
    scores_[example] = score;
  }
  return scores_;
}

std::span<const float> FmMath::backward(const Batch& batch, std::span<const float> rows,
                                        std::span<const float> score_gradients, float l2) {
  const std::size_t dim = dim_;
  if (gradients_.size() < rows.size()) gradients_.resize(rows.size());
  for (std::size_t example = 0; example < batch.size(); ++example) {
    const std::size_t begin = batch.offsets[example];
    const auto values = std::span(batch.values).first(batch.offsets[example + 1]).subspan(begin);
    const float slope = score_gradients[example];
    const float decay = l2 * batch.weights[example];
    for_each_block(dim, [&]<class B>(B block) {
      using T = B::Value;
      std::array<T, B::values> sums{};
      for (std::size_t k = 0; k != B::values; ++k) {
        sums[k] = load<T>(&sums_[example * dim + block.first + k * B::stride]);
      }
      const float* row = rows.data() + begin * (dim + 1);
      float* gradient = gradients_.data() + begin * (dim + 1);
      for (const float value : values) {
        for (std::size_t k = 0; k != B::values; ++k) {
          const std::size_t at = block.first + k * B::stride;
          const T factors = load<T>(row + at);
          store(gradient + at, slope * value * (sums[k] - factors * value) + decay * factors);
        }
        if constexpr (B::has_weight) gradient[dim] = slope * value + decay * row[dim];
        row += dim + 1;
        gradient += dim + 1;
      }
    });
  }
  return std::span(gradients_).first(rows.size());
}

Fm::Fm(Worker& worker, const Problem& problem, const Settings& settings)
    : labels_(problem.labels),
      l2_(static_cast<float>(settings.l2)),
      table_(worker.table(settings.table("fm", settings.dim + 1))),
      bias_(worker.parameter(settings.parameter("bias", {1}, Zeros{}))),
      math_(static_cast<std::size_t>(settings.dim)) {}

void Fm::fetch(const Batch& batch) {
  fetched_ = Pulls{.bias = bias_.pull_async(), .rows = table_.pull_async(batch.ids)};
}

void Fm::prefetch(const Batch& batch) { table_.prefetch(batch.ids); }

std::span<const float> Fm::forward(const Batch& batch) {
  const Pulls pulls = std::exchange(fetched_, std::nullopt).value();
  return compute(batch, pulls.rows.get(), pulls.bias.get());
}

std::span<const float> Fm::score(const Batch& batch) {
  const Future bias = bias_.pull_async();
  Tensor rows = table_.pull_stored(batch.ids);
  return compute(batch, std::move(rows), bias.get());
}

std::span<const float> Fm::compute(const Batch& batch, Tensor rows, const Tensor& bias) {
  rows_ = std::move(rows);
  // With the base score, training starts from the best constant.
  scores_ = math_.forward(batch, this->rows(), labels_.base_score() + *bias.data<const float>());
  return scores_;
}

double Fm::backward(const Batch& batch) {
  score_gradients_.resize(batch.size());
  float bias_gradient = 0;
  double loss = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const float prediction = labels_.prediction(scores_[i]);
    const float output = labels_.task() == Task::classification ? prediction : scores_[i];
    score_gradients_[i] = batch.weights[i] * (output - labels_.target(batch.labels[i]));
    bias_gradient += score_gradients_[i];
    loss += batch.weights[i] * example_loss(labels_.task(), prediction, batch.labels[i]);
  }
  table_.push(batch.ids, math_.backward(batch, rows(), score_gradients_, l2_));
  bias_.push(Tensor::borrow(&bias_gradient, {1}));
  return loss;
}

std::span<const float> Fm::rows() const {
  return {rows_.data<const float>(), static_cast<std::size_t>(rows_.size())};
}

}  // namespace gradsum::train
