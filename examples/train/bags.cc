#include "examples/train/bags.h"

#include <numeric>
#include <span>
#include <vector>

namespace gradsum::train {

Bags bags_by_example(const Batch& batch, const Device& device) {
  std::vector<std::int64_t> places(batch.ids.size());
  std::iota(places.begin(), places.end(), 0);
  const std::vector<std::int64_t> starts(batch.offsets.begin(), batch.offsets.end() - 1);
  return {.ids = Tensor::from(places).to(device),
          .offsets = Tensor::from(starts),
          .weights = Tensor::from(batch.values).to(device)};
}

Bags bags_by_field(const Batch& batch, std::int64_t fields, const Device& device) {
  const auto width = static_cast<std::size_t>(fields);
  // A counting sort. Each bound is first its bag's end, and falls to its start as the bag fills.
  std::vector<std::int64_t> bounds(batch.size() * width);
  std::vector<std::int64_t> places(batch.ids.size());
  std::vector<float> weights(places.size());
  std::int64_t filled = 0;
  for (std::size_t example = 0; example < batch.size(); ++example) {
    const std::span own(&bounds[example * width], width);
    const std::size_t begin = batch.offsets[example];
    const std::size_t end = batch.offsets[example + 1];
    for (std::size_t i = begin; i < end; ++i) ++own[batch.fields[i]];
    for (std::int64_t& bound : own) bound = filled += bound;
    for (std::size_t i = end; i-- > begin;) {
      const auto slot = static_cast<std::size_t>(--own[batch.fields[i]]);
      places[slot] = static_cast<std::int64_t>(i);
      weights[slot] = batch.values[i];
    }
  }
  return {.ids = Tensor::from(places).to(device),
          .offsets = Tensor::from(bounds),
          .weights = Tensor::from(weights).to(device)};
}

bool is_one_hot(const Batch& batch, std::int64_t fields) {
  const auto width = static_cast<std::size_t>(fields);
  for (std::size_t example = 0; example < batch.size(); ++example) {
    const std::size_t first = batch.offsets[example];
    if (batch.offsets[example + 1] - first != width) return false;
    for (std::size_t field = 0; field < width; ++field) {
      if (batch.fields[first + field] != field || batch.values[first + field] != 1) return false;
    }
  }
  return true;
}

}  // namespace gradsum::train
