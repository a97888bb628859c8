#pragma once

#include <span>

#include "kernels/src/backend.h"

// The CPU forms of Backend's calls of the same names.

namespace gradsum::cpu {

IndexedSlices merge(std::span<const IndexedSlices> inputs, Rounding rounding, const Tensor& inverse,
                    ThreadPool* pool);
void oneside_add(const IndexedSlices& slices, const Tensor& dense, ThreadPool* pool);
void gather(const Tensor& table, const Tensor& ids, const Tensor& out, ThreadPool* pool);
void add_n(std::span<const Gradient> inputs, const Tensor& out, ThreadPool* pool);
void sum_bags(const Tensor& table, const PackedBags& bags, const Tensor& out, ThreadPool* pool);
IndexedSlices sum_bags_by_id(const Tensor& gradient, const PackedBags& bags, ThreadPool* pool);

}  // namespace gradsum::cpu
