// Counts a process's heap allocations, in front of glibc's allocator. It is loaded with LD_PRELOAD.

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace {

std::atomic<std::int64_t> allocations{0};
std::atomic<std::int64_t> allocated_bytes{0};

void* counted(void* block, std::size_t bytes) {
  ++allocations;
  allocated_bytes += static_cast<std::int64_t>(bytes);
  return block;
}

}  // namespace

extern "C" {

void* glibc_malloc(std::size_t bytes) asm("__libc_malloc");
void* glibc_calloc(std::size_t count, std::size_t bytes) asm("__libc_calloc");
void* glibc_realloc(void* block, std::size_t bytes) asm("__libc_realloc");
void* glibc_memalign(std::size_t alignment, std::size_t bytes) asm("__libc_memalign");

void* counting_malloc(std::size_t bytes) asm("malloc");
void* counting_calloc(std::size_t count, std::size_t bytes) asm("calloc");
void* counting_realloc(void* block, std::size_t bytes) asm("realloc");
void* counting_aligned_alloc(std::size_t alignment, std::size_t bytes) asm("aligned_alloc");
int counting_posix_memalign(void** block, std::size_t alignment,
                            std::size_t bytes) asm("posix_memalign");

void* counting_malloc(std::size_t bytes) { return counted(glibc_malloc(bytes), bytes); }

void* counting_calloc(std::size_t count, std::size_t bytes) {
  return counted(glibc_calloc(count, bytes), count * bytes);
}

void* counting_realloc(void* block, std::size_t bytes) {
  return counted(glibc_realloc(block, bytes), bytes);
}

void* counting_aligned_alloc(std::size_t alignment, std::size_t bytes) {
  return counted(glibc_memalign(alignment, bytes), bytes);
}

int counting_posix_memalign(void** block, std::size_t alignment, std::size_t bytes) {
  *block = counting_aligned_alloc(alignment, bytes);
  return *block == nullptr ? ENOMEM : 0;
}

/// The number of allocations so far, and their bytes.
void read_heap_counter(std::int64_t* totals) {
  totals[0] = allocations;
  totals[1] = allocated_bytes;
}
}
