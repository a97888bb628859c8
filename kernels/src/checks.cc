#include "kernels/src/checks.h"

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/results.h"

namespace gradsum {

void require_ids_in(const IndexedSlices& slices, std::optional<std::int64_t> rows,
                    std::string_view operation) {
  if (rows) backend(slices.device()).require_ids_below(slices.ids().contiguous(), *rows, operation);
}

void require_fit(const IndexedSlices& slices, const Shape& shape, DType dtype, const Device& device,
                 std::string_view operation) {
  require_on(device, slices.ids(), operation, "the slices");
  if (slices.values().dtype() != dtype) {
    fail("{}: expected slices of {}, got {}", operation, to_string(dtype),
         to_string(slices.values().dtype()));
  }
  if (shape.rank() == 0 || axes(shape, 1, shape.rank()) != slices.row_shape()) {
    fail("{}: expected the rows of a tensor of shape {}, got slices with rows of shape {}",
         operation, to_string(shape), to_string(slices.row_shape()));
  }
  if (const std::int64_t rows = slices.rows().value_or(shape[0]); rows != shape[0]) {
    fail("{}: expected slices of a tensor with {} rows, got {} rows", operation, shape[0], rows);
  }
  require_ids_in(slices, shape[0], operation);
}

Tensor output_for(const KernelOptions& options, const Shape& shape, DType dtype,
                  const Device& device, std::string_view operation) {
  const Tensor& out = options.out;
  if (!out.defined() && !options.accumulate) return new_result(shape, dtype, device);
  require_on(device, out, operation, "out");
  require_writable(out, operation, options.accumulate ? "the out to accumulate into" : "out");
  if (out.shape() != shape || out.dtype() != dtype) {
    fail("{}: expected out to be {} of shape {}, got {} of shape {}", operation, to_string(dtype),
         to_string(shape), to_string(out.dtype()), to_string(out.shape()));
  }
  return out;
}

Tensor gradient_output(const GradientOptions& options, const Tensor& operand,
                       std::string_view operation) {
  if (!options.wanted) return {};
  return output_for({options.out, options.accumulate}, operand.shape(), operand.dtype(),
                    operand.device(), operation);
}

void require_operands(const Tensor& a, const Tensor& b, std::string_view operation) {
  require_defined(a, operation, "a");
  require_defined(b, operation, "b");
  require_on(a.device(), b, operation, "b");
  if (a.dtype() != b.dtype()) {
    fail("{}: expected operands of one dtype, got {} and {}", operation, to_string(a.dtype()),
         to_string(b.dtype()));
  }
}

void require_gradient(const Tensor& gradient, const Shape& shape, DType dtype, const Device& device,
                      std::string_view operation) {
  require_defined(gradient, operation, "the gradient");
  require_on(device, gradient, operation, "the gradient");
  if (gradient.shape() != shape || gradient.dtype() != dtype) {
    fail("{}: expected the gradient to be {} of shape {}, got {} of shape {}", operation,
         to_string(dtype), to_string(shape), to_string(gradient.dtype()),
         to_string(gradient.shape()));
  }
}

}  // namespace gradsum
