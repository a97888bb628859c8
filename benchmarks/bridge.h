#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <exception>
#include <span>
#include <string>

// What the C functions that bridge.py calls have in common. Each returns null, or the message of an
// error, and uses only gradsum's public interface.

namespace gradsum::bench {

template <class Action>
const char* guarded(const Action& action) {
  thread_local std::string message;
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

/// A row-major int64 or float32 array. One that gradsum made is on the host, and has an `owner`,
/// for release_array.
struct Array {
  void* data;
  const std::int64_t* sizes;
  std::int32_t rank;
  bool integer;
  bool on_gpu;
  Tensor* owner;

  static Array of(const Tensor& tensor) {
    auto* owner = new Tensor(tensor.to(Device()).contiguous());
    return {owner->address(),
            owner->shape().begin(),
            owner->rank(),
            owner->dtype() == DType::int64,
            false,
            owner};
  }

  Tensor tensor() const {
    return Tensor::borrow(data, Shape(std::span(sizes, static_cast<std::size_t>(rank))),
                          integer ? DType::int64 : DType::float32,
                          {.device = on_gpu ? Device::cuda() : Device()});
  }
};

}  // namespace gradsum::bench
