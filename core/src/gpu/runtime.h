#pragma once

#include <gradsum/core/device.h>
#include <gradsum/core/tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

// Code under gpu/ says what the GPU does, and any C++ compiler takes it. Code under cuda/ is the
// thin layer that calls NVIDIA's libraries. The tests put an emulator in its place.

namespace gradsum::gpu {

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() const = 0;
  virtual void wait() const = 0;
  /// Makes later work on another stream wait for it. The host does not wait.
  virtual void precede(const Device& device) const = 0;
};

/// The streams that gradsum keeps on each GPU, for work that runs beside the caller's.
enum class Lane : std::uint8_t { uploads, tables, collectives };

/// Every call checks its result, and throws Error. Any thread may call.
class Runtime {
 public:
  virtual ~Runtime() = default;

  /// At least 1.
  virtual int count() = 0;
  /// Throws Error, naming the card, if the build has no kernels that it can run.
  virtual void require_kernels(int index) = 0;
  /// Equal exactly for two GPUs that NCCL takes for one, in any process on any host.
  virtual std::string identity(int index) = 0;
  /// Makes it the calling thread's current GPU.
  virtual void select(int index) = 0;
  virtual Device side_stream(const Device& device, Lane lane) = 0;

  /// About how much allocate() could still give.
  virtual std::size_t free_bytes(int index) = 0;
  /// Memory that is ready in the order of `first_user`'s stream, and is freed in that of `owner`'s.
  /// Null if the GPU has no room.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& first_user,
                                              const Device& owner) = 0;
  /// Gives other libraries the memory whose freeing is done, which is otherwise kept for reuse.
  virtual void release_idle(int index) = 0;
  /// Host memory that kernels and copies can reach. It is freed at once, whatever is queued.
  virtual std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) = 0;

  // These only queue their work.
  /// Each end is GPU or pinned memory.
  virtual void copy(void* to, const void* from, std::size_t bytes, const Device& device) = 0;
  /// Between two GPUs or streams, on the stream of `to_device`.
  virtual void copy_across(void* to, const Device& to_device, const void* from,
                           const Device& from_device, std::size_t bytes) = 0;
  virtual void zero(void* memory, std::size_t bytes, const Device& device) = 0;
  /// As the host's convert, for two tensors on one device.
  virtual void convert(const Tensor& source, const Tensor& destination) = 0;
  virtual std::unique_ptr<Event> record(const Device& device) = 0;
};

/// Throws Error if the build has no CUDA.
Runtime& runtime();

/// For the files that stand in for CUDA where it is not built.
[[noreturn]] void fail_without_cuda();

/// What Runtime::convert does, for the builds that compile kernels.
void convert(const Tensor& source, const Tensor& destination);

}  // namespace gradsum::gpu
