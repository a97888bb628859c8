#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>

#include <gradsum/worker/worker.h>
#include <cstdint>
#include <span>
#include <vector>

namespace gradsum::detail {

class Job;

/// What a collective means for the tables.
enum class Ordering : std::uint8_t {
  /// It begins when all steps and what the caches hold are applied, so it is a barrier for them.
  after_steps,
  /// It only moves a step's dense gradients. It waits for no server to apply a step, and leaves the
  /// caches alone, which would otherwise never serve a row.
  within_step,
};

// Worker's collectives; their contracts are there.
std::vector<Tensor> allreduce(Job& job, std::span<const Tensor> tensors, Reduce reduce,
                              SumOrder order, Ordering ordering);
IndexedSlices allreduce(Job& job, const IndexedSlices& slices, Reduce reduce, Ordering ordering);
void broadcast(Job& job, const Tensor& tensor, int root);

}  // namespace gradsum::detail
