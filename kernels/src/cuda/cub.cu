#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/src/cuda/calls.h"
#include "kernels/src/gpu/library.h"

namespace gradsum::gpu {
namespace {

/// CUB is called twice: first for the size of its scratch memory, and then with that memory.
template <class Call>
void with_scratch(const Device& device, const char* name, const Call& call) {
  const cuda::Current current(device.index());
  std::size_t bytes = 0;
  cuda::check(call(nullptr, bytes), name);
  const Tensor scratch =
      Tensor::empty({static_cast<std::int64_t>(bytes / 8 + 1)}, DType::int64, device);
  cuda::check(call(scratch.address(), bytes), name);
}

template <class Key>
void sort_into(const Pairs& pairs, int bits, const Pairs& sorted) {
  const Device& device = pairs.keys.device();
  with_scratch(device, "cub::DeviceRadixSort", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(
        scratch, bytes, reinterpret_cast<const Key*>(pairs.keys.address()),
        reinterpret_cast<Key*>(sorted.keys.address()), pairs.values.data<const std::int32_t>(),
        sorted.values.data<std::int32_t>(), static_cast<int>(pairs.keys.size()), 0, bits,
        cuda::stream_of(device));
  });
}

}  // namespace

Pairs sort_pairs(const Pairs& pairs, int bits) {
  const Tensor& keys = pairs.keys;
  const Pairs sorted = {Tensor::empty(keys.shape(), keys.dtype(), keys.device()),
                        Tensor::empty(keys.shape(), DType::int32, keys.device())};
  (keys.dtype() == DType::int32 ? sort_into<std::uint32_t> : sort_into<std::uint64_t>)(pairs, bits,
                                                                                       sorted);
  return sorted;
}

void inclusive_sum(const Tensor& counts) {
  auto* first = counts.data<std::int32_t>();
  with_scratch(counts.device(), "cub::DeviceScan", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, first, first,
                                         static_cast<int>(counts.size()),
                                         cuda::stream_of(counts.device()));
  });
}

}  // namespace gradsum::gpu
