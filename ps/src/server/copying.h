#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/src/fail.h"
#include "ps/src/protocol/slice.h"

// What the stores share to fill a replica with slices.

namespace gradsum::ps {

template <class T>
Bytes to_bytes(std::vector<T> elements) {
  const Array<T> array(std::move(elements));
  return {array.owner(), std::as_bytes(array.span())};
}

inline void require_fit(bool fits, const Slice& slice) {
  if (!fits) fail("copy: a slice does not fit table number {}", slice.table);
}

/// Throws Error unless the slice has such an array.
template <class T>
std::span<const T> array_of(const Slice& slice, std::size_t index) {
  require_fit(index < slice.arrays.size() && slice.arrays[index].size() % sizeof(T) == 0, slice);
  const Bytes& bytes = slice.arrays[index];
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace gradsum::ps
