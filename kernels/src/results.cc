#include "kernels/src/results.h"

#include "core/src/memory.h"

namespace gradsum {

Tensor new_result(const Shape& shape, DType dtype, const Device& device) {
  constexpr std::size_t reused_bytes_max = std::size_t{64} << 20;
  const auto elements = static_cast<std::size_t>(shape.elements());
  if (device.is_cuda() || elements > reused_bytes_max / element_bytes(dtype)) {
    return Tensor::empty(shape, dtype, device);
  }
  thread_local const BufferPool buffers;
  const std::shared_ptr<std::byte> memory = buffers.allocate(elements * element_bytes(dtype));
  return Tensor::borrow(memory.get(), shape, dtype, {.owner = memory});
}

}  // namespace gradsum
