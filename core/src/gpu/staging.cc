#include "core/src/gpu/staging.h"

#include <utility>

namespace gradsum::gpu {

Staging& Staging::of(std::size_t bytes) {
  // Never destroyed, because CUDA may have shut down before static objects are.
  static auto& small = *new Staging(small_bytes, 4096);
  static auto& large = *new Staging(large_bytes, 64);
  return bytes <= small_bytes ? small : large;
}

Staging::Piece Staging::take() {
  Piece piece;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_.empty() && (idle_.size() >= pieces_max_ || idle_.front().used_until->reached())) {
      piece = std::move(idle_.front());
      idle_.pop_front();
    }
  }
  if (!piece.memory) return {runtime().allocate_pinned(piece_bytes_), nullptr};
  if (!piece.used_until->reached()) piece.used_until->wait();
  return piece;
}

void Staging::give(Piece piece) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(piece));
}

}  // namespace gradsum::gpu
