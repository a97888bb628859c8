#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>

#include "core/src/gpu/runtime.h"

namespace gradsum::gpu {

/// Pinned buffers of one size, for copies between the host and a GPU. Pinning memory is slow and
/// stalls the GPU, so they are kept for the life of the process. Any thread may call.
class Staging {
 public:
  struct Piece {
    std::shared_ptr<std::byte> memory;
    /// The end of the last copy that used it.
    std::unique_ptr<Event> used_until;
  };

  static constexpr std::size_t small_bytes = 4096;
  static constexpr std::size_t large_bytes = std::size_t{1} << 20;

  /// The one whose pieces hold `bytes`, which are at most large_bytes.
  static Staging& of(std::size_t bytes);

  /// A piece that no copy is using. It waits if the GPU is far behind.
  Piece take();
  void give(Piece piece);

 private:
  Staging(std::size_t piece_bytes, std::size_t pieces_max)
      : piece_bytes_(piece_bytes), pieces_max_(pieces_max) {}

  std::size_t piece_bytes_;
  std::size_t pieces_max_;
  std::mutex mutex_;
  std::deque<Piece> idle_;
};

}  // namespace gradsum::gpu
