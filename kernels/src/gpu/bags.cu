// Offsets that are on a GPU cannot be checked before they are used. So a first kernel finds out
// whether they are valid, and the others use them only then.

#include <gpu_launch.h>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

/// Fills `layout.invalid` and `layout.bounds`.
void place_bags(const BagShapes& shapes, std::int64_t bags, const BagLayout& layout) {
  const Device& device = shapes.ids.device();
  auto* invalid = pointer_to<std::int64_t>(layout.invalid);
  for (const BagShapes::Feature& feature : shapes.features) {
    const auto* given = pointer_to<std::int64_t>(feature.bounds);
    const std::int64_t first = feature.first_id;
    const std::int64_t end = first + feature.ids;
    // Ids that are in no bag may only come after the last bag of all.
    const std::int64_t least_end = &feature == &shapes.features.back() ? first : end;
    launch(device, bags, [=] GRADSUM_KERNEL(std::int64_t bag) {
      if (given[0] != first || given[bag] > given[bag + 1] || given[bags] > end ||
          given[bags] < least_end)
        *invalid = 1;
    });
  }
  auto* bounds = pointer_to<std::int64_t>(layout.bounds);
  std::int64_t before = 0;
  for (const BagShapes::Feature& feature : shapes.features) {
    const auto* given = pointer_to<std::int64_t>(feature.bounds);
    const std::int64_t shift = before - feature.first_id;
    launch(device, bags + 1, [=] GRADSUM_KERNEL(std::int64_t bag) {
      bounds[bag] = *invalid != 0 || bags == 0 ? 0 : given[bag] + shift;
    });
    bounds += bags;
    before += feature.ids;
  }
}

/// For each bag, how many of its ids are not `pad`.
Tensor padded_sizes(const BagShapes& shapes, const BagLayout& layout, std::int64_t pad) {
  Tensor result = Tensor::empty({layout.bounds.size() - 1}, DType::int64, shapes.ids.device());
  auto* sizes = pointer_to<std::int64_t>(result);
  const auto* bounds = pointer_to<std::int64_t>(layout.bounds);
  const auto* ids = pointer_to<std::int64_t>(shapes.ids);
  launch(result.device(), result.size(), [=] GRADSUM_KERNEL(std::int64_t bag) {
    std::int64_t size = 0;
    for (std::int64_t i = bounds[bag]; i < bounds[bag + 1]; ++i) size += ids[i] != pad ? 1 : 0;
    sizes[bag] = size;
  });
  return result;
}

}  // namespace

BagLayout lay_out_bags(const BagShapes& shapes) {
  const Device& device = shapes.ids.device();
  const std::int64_t count = shapes.ids.size();
  const std::int64_t bags = shapes.features.front().bounds.size() - 1;
  const std::int64_t all_bags = bags * std::ssize(shapes.features);
  const bool mean = shapes.mean;
  BagLayout layout = {
      Tensor::zeros({1}, DType::int64, device), Tensor::empty({all_bags + 1}, DType::int64, device),
      Tensor::empty({count}, DType::int64, device), Tensor::empty({count}, DType::int64, device),
      mean || shapes.weights.defined() ? Tensor::empty({count}, DType::float32, device) : Tensor()};
  place_bags(shapes, bags, layout);

  const bool is_padded = shapes.padding.has_value();
  const std::int64_t pad = shapes.padding.value_or(0);
  const Tensor padded = mean && is_padded ? padded_sizes(shapes, layout, pad) : Tensor();
  const auto* sizes = pointer_to<std::int64_t>(padded);
  const auto* bounds = pointer_to<std::int64_t>(layout.bounds);
  const auto* ids = pointer_to<std::int64_t>(shapes.ids);
  const auto* inverse = pointer_to<std::int64_t>(shapes.inverse);
  const auto* weights = pointer_to<float>(shapes.weights);
  auto* group_of = pointer_to<std::int64_t>(layout.groups);
  auto* bag_of = pointer_to<std::int64_t>(layout.bags);
  auto* factors = pointer_to<float>(layout.factors);
  launch(device, count, [=] GRADSUM_KERNEL(std::int64_t i) {
    const bool is_out = i >= bounds[all_bags] || (is_padded && ids[i] == pad);
    const std::int64_t bag = is_out ? -1 : segment_of(bounds, all_bags, i);
    bag_of[i] = bag;
    group_of[i] = is_out ? -1 : inverse[i];
    if (is_out || factors == nullptr) return;
    const std::int64_t size = sizes != nullptr ? sizes[bag] : bounds[bag + 1] - bounds[bag];
    const float weight = weights != nullptr ? weights[i] : 1.0F;
    factors[i] = mean ? weight / static_cast<float>(size) : weight;
  });
  return layout;
}

}  // namespace gradsum::gpu
