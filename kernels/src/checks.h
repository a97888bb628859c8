#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/kernels/options.h>

#include <cstdint>
#include <optional>
#include <string_view>

// Checks that all back ends share. Each throws Error, starting with `operation`.

namespace gradsum {

/// Every id is in [0, rows), if `rows` is known.
void require_ids_in(const IndexedSlices& slices, std::optional<std::int64_t> rows,
                    std::string_view operation);

/// `slices` can be added to a dense tensor of `shape` and `dtype`.
void require_fit(const IndexedSlices& slices, const Shape& shape, DType dtype, const Device& device,
                 std::string_view operation);

/// `options.out` if it can take such a result, or a new tensor if it is absent.
Tensor output_for(const KernelOptions& options, const Shape& shape, DType dtype,
                  const Device& device, std::string_view operation);

/// The same for the gradient of `operand`; absent if it is not wanted.
Tensor gradient_output(const GradientOptions& options, const Tensor& operand,
                       std::string_view operation);

/// Both are present and have one dtype and device.
void require_operands(const Tensor& a, const Tensor& b, std::string_view operation);

/// `gradient` is that of a result of `shape` and `dtype`.
void require_gradient(const Tensor& gradient, const Shape& shape, DType dtype, const Device& device,
                      std::string_view operation);

}  // namespace gradsum
