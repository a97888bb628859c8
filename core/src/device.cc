#include <gradsum/core/device.h>

#include "core/src/fail.h"
#include "core/src/gpu/runtime.h"

namespace gradsum {

Device Device::cuda(int index, void* stream) {
  if (const int count = gpu::runtime().count(); index < 0 || index >= count) {
    fail("cuda: expected a GPU from 0 to {}, got {}", count - 1, index);
  }
  // The value of cudaStreamPerThread, which means another stream on each thread that uses it.
  if (reinterpret_cast<std::uintptr_t>(stream) == 2)
    fail("cuda: expected one stream, got cudaStreamPerThread");
  gpu::runtime().require_kernels(index);
  Device device;
  device.index_ = index;
  device.stream_ = stream;
  return device;
}

void Device::synchronize() const {
  if (is_cuda()) gpu::runtime().record(*this)->wait();
}

std::string to_string(const Device& device) {
  if (!device.is_cuda()) return "cpu";
  if (device.stream() == nullptr) return fmt::format("cuda:{}", device.index());
  return fmt::format("cuda:{} (stream {})", device.index(), device.stream());
}

}  // namespace gradsum
