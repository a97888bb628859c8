#pragma once

#include <string>

namespace gradsum {

/// Where a tensor lives: the host, or a GPU together with the stream that all work on it is queued
/// on. The operands of one call have one Device, stream included.
class Device {
 public:
  /// The host.
  Device() = default;
  /// `stream` is a cudaStream_t of that GPU, and outlives the tensors and jobs that use it; null is
  /// the default stream. Throws Error, naming the cause, if there is no such GPU, or the build has
  /// no CUDA or no kernels for that card.
  static Device cuda(int index = 0, void* stream = nullptr);

  bool is_cuda() const { return index_ >= 0; }
  int index() const { return index_; }
  void* stream() const { return stream_; }

  /// Waits for the work queued so far. Throws Error if some of it has failed.
  void synchronize() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  int index_ = -1;
  void* stream_ = nullptr;
};

/// "cpu", "cuda:0", or "cuda:0 (stream 0x5f00)".
std::string to_string(const Device& device);

}  // namespace gradsum
