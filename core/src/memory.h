#pragma once

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <memory>
#include <vector>

namespace gradsum {

/// Uninitialised memory that starts on a cache line; large blocks ask for huge pages. Throws Error
/// if there is none.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

/// Memory that starts on a cache line, for std::free. From 1 MiB on it asks for huge pages. Throws
/// std::bad_alloc.
void* allocate_scattered(std::size_t bytes);

/// An allocator for large arrays that are read at scattered places, where a small page would cost
/// a page walk each time.
template <class T>
struct Scattered {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name.

  Scattered() = default;
  template <class Other>
  Scattered(const Scattered<Other>& /*other*/) {}  // NOLINT(google-explicit-constructor): as std's.
  bool operator==(const Scattered&) const = default;

  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(std::size_t count) const {
    return static_cast<T*>(allocate_scattered(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t /*count*/) const { std::free(block); }
};

template <class T>
using ScatteredVector = std::vector<T, Scattered<T>>;

/// With `huge` the first 2 MiB still have small pages, so that a little use costs little.
enum class Pages { small, huge };

/// Zeroed memory that costs nothing until it is touched. Throws Error if it cannot be mapped.
std::shared_ptr<std::byte> map_zeros(std::size_t bytes, Pages pages);

/// Hands out blocks and takes them back when their last owner lets go, so that a repeated step
/// meets no page faults. Any thread may allocate or release, and blocks may outlive the pool.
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
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace gradsum
