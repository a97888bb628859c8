#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <span>
#include <vector>

namespace gradsum::detail {

class Job;

/// A collective that is part of every step keeps the tables' caches, which would otherwise never
/// serve a row.
enum class Caches : std::uint8_t { empty, keep };

// Worker's collectives; their contracts are there.
std::vector<Tensor> allreduce(Job& job, std::span<const Tensor> tensors, Reduce reduce,
                              Caches caches);
IndexedSlices allreduce(Job& job, const IndexedSlices& slices, Reduce reduce, Caches caches);
void broadcast(Job& job, const Tensor& tensor, int root);

}  // namespace gradsum::detail
