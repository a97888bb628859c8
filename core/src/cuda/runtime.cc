#include "core/src/gpu/runtime.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <mutex>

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

  std::string identity(int index) override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
    return {properties.uuid.bytes, sizeof properties.uuid.bytes};
  }

  void select(int index) override { check(cudaSetDevice(index), "cudaSetDevice"); }

  Device side_stream(const Device& device) override {
    return Device::cuda(device.index(), resources(device.index()).side_stream);
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& first_user,
                                      const Device& owner) override {
    const Current current(owner.index());
    void* memory = nullptr;
    const cudaError_t status =
        cudaMallocFromPoolAsync(&memory, std::max<std::size_t>(bytes, 1),
                                resources(owner.index()).pool, stream_of(first_user));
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

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "cudaHostAlloc");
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
    cudaStream_t side_stream = nullptr;
  };

  Resources resources(int index) {
    const std::lock_guard lock(mutex_);
    if (const auto found = resources_.find(index); found != resources_.end()) return found->second;
    const Current current(index);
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
    check(cudaStreamCreateWithFlags(&made.side_stream, cudaStreamNonBlocking), "cudaStreamCreate");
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
