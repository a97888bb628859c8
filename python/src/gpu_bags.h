#pragma once

#include <vector>

#include "kernels/src/gpu/batch.h"
#include "python/src/layers.h"

namespace gradsum::python {

/// What BagPass does, on a GPU: that of the ids, or else that of a table. The tables may be on GPUs
/// or hosts. With ids and all tables on the GPU, and one worker, it does not wait for the stream.
class GpuBagPass {
 public:
  /// Whether the ids or some table are on a GPU.
  static bool is_needed(std::span<const BagTable> tables, const BagBatch& batch);

  GpuBagPass(std::span<const BagTable> tables, const BagBatch& batch);

  /// The result is on the device of the ids, and is `out` if there is one.
  Tensor forward(const Tensor& out);
  std::vector<HeldGradient> backward(const Tensor& gradient) const;

 private:
  struct Part {
    TablePointer table;
    std::int64_t first_column;
    std::int64_t features;
    std::optional<std::int64_t> padding;
    std::shared_ptr<detail::LookupState> lookup{};
    gpu::BagLayout layout{};
  };

  void add_part(const BagTable& table, const BagBatch& batch, const Tensor& bounds,
                std::int64_t first_column);
  /// The part's columns of a result or its gradient, by feature, bag and column.
  Tensor view_of(const Part& part, const Tensor& all) const;

  Device origin_;
  Device stream_;
  std::int64_t bags_;
  std::int64_t columns_;
  std::vector<Part> parts_;
};

}  // namespace gradsum::python
