#pragma once

#include <gradsum/kernels/pooled.h>

#include <cstdint>

#include "examples/train/data/batch.h"

// Bags for pooling a tensor that has one row for each feature of a batch. The weight of a row is
// its feature's value.

namespace gradsum::train {

/// One bag for each example.
Bags bags_by_example(const Batch& batch, const Device& device);

/// `fields` bags for each example. That of a field which the example lacks is empty.
Bags bags_by_field(const Batch& batch, std::int64_t fields, const Device& device);

/// Whether every example has one feature of value 1 for each field, in order, and so needs no bags.
bool is_one_hot(const Batch& batch, std::int64_t fields);

}  // namespace gradsum::train
