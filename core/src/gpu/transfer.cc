#include "core/src/gpu/transfer.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

#include "core/src/gpu/runtime.h"
#include "core/src/layout.h"

namespace gradsum::gpu {
namespace {

constexpr std::size_t piece_bytes = std::size_t{1} << 20;
constexpr std::size_t pieces_max = 64;
constexpr std::size_t downloads_ahead = 4;

struct Piece {
  std::shared_ptr<std::byte> memory;
  /// The end of the last copy that used it.
  std::unique_ptr<Event> used_until;
};

/// Pinning memory is slow and stalls the GPU, so pieces are kept for the life of the process.
class Staging {
 public:
  Piece take() {
    Piece piece;
    {
      const std::lock_guard lock(mutex_);
      if (!idle_.empty() && (idle_.size() >= pieces_max || idle_.front().used_until->reached())) {
        piece = std::move(idle_.front());
        idle_.pop_front();
      }
    }
    if (!piece.memory) return {runtime().allocate_pinned(piece_bytes), nullptr};
    if (!piece.used_until->reached()) piece.used_until->wait();
    return piece;
  }

  void give(Piece piece) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(piece));
  }

 private:
  std::mutex mutex_;
  std::deque<Piece> idle_;
};

/// Never destroyed, because CUDA may have shut down before static objects are.
Staging& staging() {
  static auto& instance = *new Staging;
  return instance;
}

}  // namespace

Tensor upload(const Tensor& source, const Device& device) {
  const std::size_t bytes = size_bytes(source);
  const Device side = runtime().side_stream(device);
  const std::shared_ptr<std::byte> memory = runtime().allocate(bytes, side, device);
  for (std::size_t offset = 0; offset < bytes; offset += piece_bytes) {
    const std::size_t length = std::min(piece_bytes, bytes - offset);
    Piece piece = staging().take();
    std::memcpy(piece.memory.get(), source.address() + offset, length);
    runtime().copy(memory.get() + offset, piece.memory.get(), length, side);
    piece.used_until = runtime().record(side);
    staging().give(std::move(piece));
  }
  runtime().record(side)->precede(device);
  return Tensor::borrow(memory.get(), source.shape(), source.dtype(),
                        {.owner = memory, .device = device});
}

void download(const Tensor& source, const Tensor& destination) {
  const std::size_t bytes = size_bytes(source);
  std::deque<Piece> under_way;
  for (std::size_t asked = 0, arrived = 0; arrived < bytes; arrived += piece_bytes) {
    for (; asked < bytes && under_way.size() < downloads_ahead; asked += piece_bytes) {
      Piece& piece = under_way.emplace_back(staging().take());
      runtime().copy(piece.memory.get(), source.address() + asked,
                     std::min(piece_bytes, bytes - asked), source.device());
      piece.used_until = runtime().record(source.device());
    }
    Piece& piece = under_way.front();
    piece.used_until->wait();
    std::memcpy(destination.address() + arrived, piece.memory.get(),
                std::min(piece_bytes, bytes - arrived));
    staging().give(std::move(piece));
    under_way.pop_front();
  }
}

void copy_across(const Tensor& source, const Tensor& destination) {
  runtime().record(source.device())->precede(destination.device());
  runtime().copy_across(destination.address(), destination.device(), source.address(),
                        source.device(), size_bytes(source));
  // The source may be changed or freed in the order of its own stream.
  runtime().record(destination.device())->precede(source.device());
}

}  // namespace gradsum::gpu
