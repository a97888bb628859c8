#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include <new>
#include "core/src/memory.h"

// The memory of all tables. It grows with their rows, and not with their number or their height.

namespace gradsum::ps::arena {

/// A block of up to this size comes from the heap, where all tables share pages and mappings. A
/// larger one is mapped, and costs nothing until it is touched.
constexpr std::size_t heap_bytes_max = std::size_t{256} << 10;
/// Beyond its first so many bytes, a block has pages of this size.
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Uninitialised on the heap, and otherwise zeroed. Throws Error if there is no memory.
inline std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if (bytes <= heap_bytes_max) return gradsum::allocate(bytes);
  return map_zeros(bytes, bytes > huge_page_bytes ? Pages::huge : Pages::small);
}

/// For a vector whose memory must leave the process when it is freed, which the heap's need not.
struct Blocks {
  /// Throws std::bad_alloc.
  static void* take(std::size_t bytes) {
    if (bytes <= heap_bytes_max) return ::operator new(bytes);
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    return block;
  }
  static void give_back(void* block, std::size_t bytes) {
    bytes <= heap_bytes_max ? ::operator delete(block) : void(munmap(block, bytes));
  }
};

/// How many items a full block of `count` grows to. Slack on the heap is memory, so there it grows
/// slowly; slack in a mapping is only address space.
inline std::size_t next_count(std::size_t count, std::size_t item_bytes) {
  return count * item_bytes <= heap_bytes_max ? count + count / 4 + 1 : 8 * count;
}

/// Copies a whole block of `bytes` that is about to be freed. A mapped one gives its pages back on
/// the way, so that the two never take much more than one.
inline void move(std::byte* from, std::size_t bytes, std::byte* to) {
  for (std::size_t done = 0; done < bytes; done += huge_page_bytes) {
    const std::size_t piece = std::min(huge_page_bytes, bytes - done);
    std::copy_n(from + done, piece, to + done);
    if (bytes > huge_page_bytes) madvise(from + done, piece, MADV_DONTNEED);
  }
}

/// The most memory that a growing block takes while `bytes` of it are in use.
inline std::size_t cost_of(std::size_t bytes) {
  if (bytes <= huge_page_bytes)
    return std::min(bytes + std::min(bytes, heap_bytes_max) / 4, huge_page_bytes);
  return (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
}

}  // namespace gradsum::ps::arena
