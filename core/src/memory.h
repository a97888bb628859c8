#pragma once

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <memory>
#include <vector>

#include "core/src/allocator.h"

namespace gradsum {

/// Uninitialised memory that starts on a cache line; large blocks ask for huge pages. Throws Error
/// if there is none.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

/// Memory for arrays that are read at scattered places, where small pages would cost a page walk
/// each time. From 1 MiB on it asks for huge ones.
struct ScatteredBlocks {
  /// Throws std::bad_alloc.
  static void* take(std::size_t bytes);
  static void give_back(void* block, std::size_t /*bytes*/) { std::free(block); }
};

template <class T>
using ScatteredVector = std::vector<T, Allocator<T, ScatteredBlocks>>;

/// With `huge` the first 2 MiB still have small pages, so that a little use costs little.
enum class Pages { small, huge };

/// Zeroed memory that costs nothing until it is touched. Throws Error if it cannot be mapped.
std::shared_ptr<std::byte> map_zeros(std::size_t bytes, Pages pages);

/// Hands out blocks and takes them back when their last owner lets go, so that a repeated step
/// meets no page faults. Any thread may allocate or release, and blocks may outlive the pool.
/// The idle ones go with its last copy.
class BufferPool {
 public:
  /// Gives a block that starts on a cache line, or null if it has no room.
  using Source = std::function<std::shared_ptr<std::byte>(std::size_t bytes)>;
  static constexpr std::size_t preferred_bytes_min = std::size_t{4} << 10;

  BufferPool();

  /// Uninitialised memory that starts on a cache line. Throws Error if there is none.
  std::shared_ptr<std::byte> allocate(std::size_t bytes) const;
  /// From now on, blocks of at least preferred_bytes_min come from `source` while it has room. An
  /// empty one ends that. The blocks of an earlier source are not handed out again.
  void prefer(Source source) const;

 private:
  struct Shelves;
  struct Owner;
  std::shared_ptr<Owner> owner_;
};

}  // namespace gradsum
