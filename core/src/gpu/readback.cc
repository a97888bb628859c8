#include "core/src/gpu/readback.h"

#include <utility>

#include "core/src/layout.h"

namespace gradsum::gpu {

Readback::Readback(const Tensor& numbers)
    : count_(static_cast<std::size_t>(numbers.size())),
      staging_(Staging::of(size_bytes(numbers))),
      piece_(staging_.take()) {
  runtime().copy(piece_.memory.get(), numbers.address(), size_bytes(numbers), numbers.device());
  piece_.used_until = runtime().record(numbers.device());
}

Readback::~Readback() { staging_.give(std::move(piece_)); }

std::span<const std::int64_t> Readback::get() const {
  piece_.used_until->wait();
  return {reinterpret_cast<const std::int64_t*>(piece_.memory.get()), count_};
}

}  // namespace gradsum::gpu
