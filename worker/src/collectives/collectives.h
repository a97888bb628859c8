#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>

#include <span>
#include <vector>

namespace gradsum::detail {

class Job;

// Worker's collectives; their contracts are there.
std::vector<Tensor> allreduce(Job& job, std::span<const Tensor> tensors, Reduce reduce);
IndexedSlices allreduce(Job& job, const IndexedSlices& slices, Reduce reduce);
void broadcast(Job& job, const Tensor& tensor, int root);

}  // namespace gradsum::detail
