#pragma once

#include <cstddef>

namespace gradsum {

/// A standard allocator over `Source::take(bytes)` and `Source::give_back(block, bytes)`.
template <class T, class Source>
struct Allocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name.

  Allocator() = default;
  template <class Other>
  // NOLINTNEXTLINE(google-explicit-constructor): as std's.
  Allocator(const Allocator<Other, Source>& /*other*/) {}
  bool operator==(const Allocator&) const = default;

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(std::size_t count) const { return static_cast<T*>(Source::take(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) const {
    Source::give_back(block, count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)
};

}  // namespace gradsum
