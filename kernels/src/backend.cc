#include "kernels/src/backend.h"

#include <vector>

#include "core/src/ids.h"
#include "kernels/src/cpu/pass.h"
#include "kernels/src/cpu/product.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/cpu/tensors.h"
#include "kernels/src/gpu/backend.h"

namespace gradsum {
namespace {

class CpuBackend final : public Backend {
 public:
  void require_ids_below(const Tensor& ids, std::int64_t rows,
                         std::string_view operation) const override {
    gradsum::require_ids_below(id_span(ids), rows, operation);
  }
  bool all_finite(const Tensor& values) const override {
    return cpu::all_finite({values.data<const float>(), static_cast<std::size_t>(values.size())});
  }
  IndexedSlices merge(std::span<const IndexedSlices> inputs, Rounding rounding,
                      const Tensor& inverse, ThreadPool* pool) const override {
    return cpu::merge(inputs, rounding, inverse, pool);
  }
  void oneside_add(const IndexedSlices& slices, const Tensor& dense,
                   ThreadPool* pool) const override {
    cpu::oneside_add(slices, dense, pool);
  }
  void gather(const Tensor& table, const Tensor& ids, const Tensor& out,
              ThreadPool* pool) const override {
    cpu::gather(table, ids, out, pool);
  }
  void add_n(std::span<const Gradient> inputs, const Tensor& out, ThreadPool* pool) const override {
    cpu::add_n(inputs, out, pool);
  }
  void sum_bags(const Tensor& table, const PackedBags& bags, const Tensor& out,
                ThreadPool* pool) const override {
    cpu::sum_bags(table, bags, out, pool);
  }
  IndexedSlices sum_bags_by_id(const Tensor& gradient, const PackedBags& bags,
                               ThreadPool* pool) const override {
    return cpu::sum_bags_by_id(gradient, bags, pool);
  }
  void run_pass(const Pass& pass, const Device& /*device*/, ThreadPool* pool) const override {
    cpu::run_pass(pass, pool);
  }
  void multiply_matrices(const MatrixProduct& product, const Device& /*device*/,
                         ThreadPool* pool) const override {
    cpu::multiply_matrices(product, pool);
  }

  bool update_rows(const Optimizer& optimizer, std::int64_t step, const Tensor& table,
                   const Tensor& ids, const Tensor& gradients, ThreadPool* pool) const override {
    const auto width = static_cast<std::size_t>(gradients.shape()[1]);
    std::vector<float*> rows;
    for (const std::int64_t id : id_span(ids)) {
      rows.push_back(table.data<float>() + id * table.shape()[1]);
    }
    // Threads share out rows, so a single long one is cut up instead.
    if (rows.size() == 1 && !std::holds_alternative<RowwiseAdagrad>(optimizer)) {
      return cpu::update_dense(optimizer, step, {rows[0], width}, rows[0] + width,
                               gradients.data<const float>(), pool);
    }
    return cpu::update_rows(optimizer, step, rows, {gradients.data<const float>()}, width, pool);
  }
};

}  // namespace

const Backend& backend(const Device& device) {
  static const CpuBackend host;
  if (device.is_cuda()) return gpu::backend();
  return host;
}

}  // namespace gradsum
