#include "core/src/gpu/runtime.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <mutex>

#include <array>
#include <cstdlib>
#include "core/src/cuda/calls.h"
#include "core/src/fail.h"

namespace gradsum::gpu {
namespace {

using cuda::check;
using cuda::Current;
using cuda::stream_of;

class CudaEvent final : public Event {
 public:
  CudaEvent() {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreate");
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  cudaEvent_t handle() const { return event_; }

  bool reached() const override {
    const cudaError_t status = cudaEventQuery(event_);
    if (status == cudaErrorNotReady) return false;
    check(status, "cudaEventQuery");
    return true;
  }

  void wait() const override { check(cudaEventSynchronize(event_), "cudaEventSynchronize"); }

  void precede(const Device& device) const override {
    const Current current(device.index());
    check(cudaStreamWaitEvent(stream_of(device), event_, 0), "cudaStreamWaitEvent");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaRuntime final : public Runtime {
 public:
  int count() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || count == 0) {
      fail("cuda: there is no usable GPU: {}",
           cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
    }
    return count;
  }

  void require_kernels(int index) override { resources(index); }

  // NCCL compares the hosts too, and takes a host's identity from that variable if it is set.
  std::string identity(int index) override {
    const cudaDeviceProp properties = properties_of(index);
    const char* host = std::getenv("NCCL_HOSTID");
    return std::string(properties.uuid.bytes, sizeof properties.uuid.bytes) +
           (host != nullptr ? host : "");
  }

  void select(int index) override { check(cudaSetDevice(index), "cudaSetDevice"); }

  Device side_stream(const Device& device, Lane lane) override {
    return Device::cuda(device.index(),
                        resources(device.index()).lanes.at(static_cast<std::size_t>(lane)));
  }

  std::size_t free_bytes(int index) override {
    const Current current(index);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    const auto pooled = [pool = resources(index).pool](cudaMemPoolAttr attribute) {
      std::uint64_t bytes = 0;
      check(cudaMemPoolGetAttribute(pool, attribute, &bytes), "cudaMemPoolGetAttribute");
      return bytes;
    };
    const std::uint64_t reserved = pooled(cudaMemPoolAttrReservedMemCurrent);
    return free + reserved - std::min(reserved, pooled(cudaMemPoolAttrUsedMemCurrent));
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& first_user,
                                      const Device& owner) override {
    const Current current(owner.index());
    void* memory = nullptr;
    const cudaError_t status =
        cudaMallocFromPoolAsync(&memory, std::max<std::size_t>(bytes, 1),
                                resources(owner.index()).pool, stream_of(first_user));
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    if (status != cudaSuccess) check(status, fmt::format("allocating {} bytes", bytes).c_str());
    return {static_cast<std::byte*>(memory), [owner](std::byte* pointer) {
              try {
                const Current freeing(owner.index());
                check(cudaFreeAsync(pointer, stream_of(owner)), "cudaFreeAsync");
              } catch (const Error&) {
                // CUDA has shut down, or has failed for good and tells the next call so.
              }
            }};
  }

  void release_idle(int index) override {
    check(cudaMemPoolTrimTo(resources(index).pool, 0), "cudaMemPoolTrimTo");
  }

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
          fmt::format("pinning {} bytes of the host's memory", bytes).c_str());
    return {static_cast<std::byte*>(memory), [](std::byte* pointer) { cudaFreeHost(pointer); }};
  }

  void copy(void* to, const void* from, std::size_t bytes, const Device& device) override {
    const Current current(device.index());
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(device)),
          "cudaMemcpyAsync");
  }

  void copy_across(void* to, const Device& to_device, const void* from, const Device& from_device,
                   std::size_t bytes) override {
    if (to_device.index() == from_device.index()) return copy(to, from, bytes, to_device);
    // A plain copy cannot reach into another GPU's pool.
    const Current current(to_device.index());
    check(cudaMemcpyPeerAsync(to, to_device.index(), from, from_device.index(), bytes,
                              stream_of(to_device)),
          "cudaMemcpyPeerAsync");
  }

  void zero(void* memory, std::size_t bytes, const Device& device) override {
    const Current current(device.index());
    check(cudaMemsetAsync(memory, 0, bytes, stream_of(device)), "cudaMemsetAsync");
  }

  void convert(const Tensor& source, const Tensor& destination) override {
    gpu::convert(source, destination);
  }

  std::unique_ptr<Event> record(const Device& device) override {
    const Current current(device.index());
    auto event = std::make_unique<CudaEvent>();
    check(cudaEventRecord(event->handle(), stream_of(device)), "cudaEventRecord");
    return event;
  }

 private:
  struct Resources {
    cudaMemPool_t pool = nullptr;
    std::array<cudaStream_t, 3> lanes{};
  };

  static cudaDeviceProp properties_of(int index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
    return properties;
  }

  static void require_image(int index) {
    const cudaError_t status = cuda::probe_kernels();
    if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction)
      return check(status, "loading the kernels");
    cudaGetLastError();
    const cudaDeviceProp card = properties_of(index);
    fail(
        "cuda: this build has no kernels for GPU {0}, the {1}, of compute capability {2}.{3}; "
        "configure with -DCMAKE_CUDA_ARCHITECTURES={2}{3}",
        index, static_cast<const char*>(card.name), card.major, card.minor);
  }

  Resources resources(int index) {
    const std::lock_guard lock(mutex_);
    if (const auto found = resources_.find(index); found != resources_.end()) return found->second;
    const Current current(index);
    require_image(index);
    Resources made;
    // The default pool gives its memory back at every wait, and its settings are the program's.
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = index;
    check(cudaMemPoolCreate(&made.pool, &properties), "cudaMemPoolCreate");
    std::uint64_t kept_bytes = std::numeric_limits<std::uint64_t>::max();
    check(cudaMemPoolSetAttribute(made.pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
          "cudaMemPoolSetAttribute");
    for (cudaStream_t& lane : made.lanes)
      check(cudaStreamCreateWithFlags(&lane, cudaStreamNonBlocking), "cudaStreamCreate");
    return resources_[index] = made;
  }

  std::mutex mutex_;
  std::map<int, Resources> resources_;
};

}  // namespace

Runtime& runtime() {
  // Never destroyed, so that tensors with static lifetimes can still be freed.
  static auto& instance = *new CudaRuntime;
  return instance;
}

}  // namespace gradsum::gpu
