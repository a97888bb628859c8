#pragma once

#include <cstddef>

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace gradsum {

/// Larger blocks come from the heap each time.
constexpr std::size_t recycled_bytes_max = std::size_t{32} << 10;

/// A block that starts on a cache line. Throws std::bad_alloc.
void* take_recycled(std::size_t bytes);
/// Any thread may give a block back, with the size that it was taken with.
void recycle(void* block, std::size_t bytes) noexcept;

/// An allocator for the small objects of calls and messages. It keeps a bounded number of blocks
/// for their next use, so that a warm step takes nothing from the heap.
template <class T>
struct Recycling {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name.

  Recycling() = default;
  template <class Other>
  Recycling(const Recycling<Other>& /*other*/) {}  // NOLINT(google-explicit-constructor): as std's.
  bool operator==(const Recycling&) const = default;

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(std::size_t count) const { return static_cast<T*>(take_recycled(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) const { recycle(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
};

template <class T>
using RecycledVector = std::vector<T, Recycling<T>>;
template <class T>
using RecycledDeque = std::deque<T, Recycling<T>>;
template <class T>
using RecycledList = std::list<T, Recycling<T>>;
template <class Key, class T>
using RecycledMap = std::map<Key, T, std::less<>, Recycling<std::pair<const Key, T>>>;

template <class T, class... Arguments>
std::shared_ptr<T> make_recycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(Recycling<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace gradsum
