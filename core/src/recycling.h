#pragma once

#include <cstddef>

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/src/allocator.h"

namespace gradsum {

/// Larger blocks come from the heap each time.
constexpr std::size_t recycled_bytes_max = std::size_t{32} << 10;

/// A block that starts on a cache line. Throws std::bad_alloc.
void* take_recycled(std::size_t bytes);
/// Any thread may give a block back, with the size that it was taken with.
void recycle(void* block, std::size_t bytes) noexcept;

/// Memory for the small objects of calls and messages. It keeps a bounded number of blocks
/// for their next use, so that a warm step takes nothing from the heap.
struct RecycledBlocks {
  static constexpr auto take = take_recycled;
  static constexpr auto give_back = recycle;
};

template <class T>
using Recycling = Allocator<T, RecycledBlocks>;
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
