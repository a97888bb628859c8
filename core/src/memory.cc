#include "core/src/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/src/fail.h"
#include "core/src/recycling.h"

namespace gradsum {
namespace {

constexpr std::size_t line_bytes = 64;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;
constexpr std::size_t block_bytes_max = std::size_t{1} << 46;

constexpr std::size_t idle_bytes_max = std::size_t{256} << 20;
constexpr std::size_t idle_blocks_max = 1024;

std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

[[noreturn]] void fail_out_of_memory(std::size_t bytes) {
  fail("allocate: out of memory for {} bytes", bytes);
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if (bytes > block_bytes_max) fail_out_of_memory(bytes);
  const bool huge = bytes >= 2 * huge_page_bytes;
  const std::size_t alignment = huge ? huge_page_bytes : line_bytes;
  const std::size_t rounded = round_up(std::max<std::size_t>(bytes, 1), alignment);
  void* block = std::aligned_alloc(alignment, rounded);
  if (block == nullptr) fail_out_of_memory(bytes);
  if (huge) madvise(block, rounded, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block), [](std::byte* pointer) { std::free(pointer); }};
}

void* ScatteredBlocks::take(std::size_t bytes) {
  const bool huge = bytes >= huge_page_bytes / 2;
  const std::size_t alignment = huge ? huge_page_bytes : line_bytes;
  void* block = std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (block == nullptr) throw std::bad_alloc();
  if (huge) madvise(block, round_up(bytes, alignment), MADV_HUGEPAGE);
  return block;
}

std::shared_ptr<std::byte> map_zeros(std::size_t bytes, Pages pages) {
  if (bytes > block_bytes_max) fail_out_of_memory(bytes);
  const std::size_t alignment = pages == Pages::huge ? huge_page_bytes : 1;
  const std::size_t mapped = bytes + alignment;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) fail_out_of_memory(bytes);
  void* first = base;
  std::size_t space = mapped;
  std::align(alignment, bytes, first, space);
  if (pages == Pages::huge && bytes > huge_page_bytes) {
    madvise(static_cast<std::byte*>(first) + huge_page_bytes, bytes - huge_page_bytes,
            MADV_HUGEPAGE);
  }
  return {static_cast<std::byte*>(first), [base, mapped](std::byte*) { munmap(base, mapped); }};
}

struct BufferPool::Shelves {
  struct Block {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes = 0;
    /// For the counts of the shared_ptr that lends it out.
    alignas(std::max_align_t) std::array<std::byte, 64> counts{};
  };

  /// A shared_ptr's allocator. It keeps the counts in the block, so that a loan allocates nothing,
  /// and shelves the block when they go.
  template <class T>
  struct Loan {
    using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name.

    Loan(std::shared_ptr<Shelves> home, Block* lent) : shelves(std::move(home)), block(lent) {}
    template <class Other>
    explicit Loan(const Loan<Other>& other) : Loan(other.shelves, other.block) {}
    bool operator==(const Loan&) const = default;

    T* allocate(std::size_t /*one*/) const {
      static_assert(sizeof(T) <= sizeof block->counts);
      return reinterpret_cast<T*>(block->counts.data());
    }
    void deallocate(T* /*counts*/, std::size_t /*one*/) const {
      shelves->give(std::unique_ptr<Block>(block));
    }

    std::shared_ptr<Shelves> shelves;
    Block* block;
  };

  /// The most recently used block that fits without wasting half of itself: it is the warmest.
  std::unique_ptr<Block> take(std::size_t bytes) {
    const std::lock_guard lock(mutex);
    const auto found = std::find_if(idle.rbegin(), idle.rend(), [&](const auto& block) {
      return block->bytes >= bytes && block->bytes / 2 <= bytes;
    });
    if (found == idle.rend()) return nullptr;
    std::unique_ptr<Block> block = std::move(*found);
    idle.erase(std::next(found).base());
    idle_bytes -= block->bytes;
    return block;
  }

  void give(std::unique_ptr<Block> block) {
    const std::lock_guard lock(mutex);
    if (is_closed) return;
    idle_bytes += block->bytes;
    idle.push_back(std::move(block));
    while (idle_bytes > idle_bytes_max || idle.size() > idle_blocks_max) {
      idle_bytes -= idle.front()->bytes;
      idle.erase(idle.begin());
    }
  }

  /// Null if the source has no room.
  static std::shared_ptr<std::byte> lend(std::shared_ptr<Shelves> shelves, std::size_t bytes) {
    std::unique_ptr<Block> block = shelves->take(bytes);
    if (!block) {
      // The slack lets the next, slightly larger batch use the same block.
      const std::size_t rounded = round_up(bytes + bytes / 32, std::bit_floor(bytes) / 8);
      std::shared_ptr<std::byte> memory = shelves->source(rounded);
      if (!memory) return nullptr;
      block = std::make_unique<Block>(Block{std::move(memory), rounded});
    }
    std::byte* first = block->memory.get();
    return {first, [](std::byte*) {}, Loan<std::byte>(std::move(shelves), block.release())};
  }

  /// So that a block which the caller keeps does not keep the others.
  void close() {
    const std::lock_guard lock(mutex);
    is_closed = true;
    idle.clear();
  }

  void prefer(std::shared_ptr<Shelves> other) {
    {
      const std::lock_guard lock(mutex);
      preferred.swap(other);
    }
    if (other) other->close();
  }

  std::shared_ptr<Shelves> preference() {
    const std::lock_guard lock(mutex);
    return preferred;
  }

  explicit Shelves(Source blocks) : source(std::move(blocks)) { idle.reserve(idle_blocks_max + 1); }

  const Source source;
  std::mutex mutex;
  std::vector<std::unique_ptr<Block>> idle;
  std::size_t idle_bytes = 0;
  bool is_closed = false;
  std::shared_ptr<Shelves> preferred;
};

struct BufferPool::Owner {
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    shelves->prefer(nullptr);
    shelves->close();
  }

  std::shared_ptr<Shelves> shelves = std::make_shared<Shelves>(gradsum::allocate);
};

BufferPool::BufferPool() : owner_(std::make_shared<Owner>()) {}

std::shared_ptr<std::byte> BufferPool::allocate(std::size_t bytes) const {
  if (bytes > idle_bytes_max) return gradsum::allocate(bytes);
  if (bytes >= preferred_bytes_min) {
    const std::shared_ptr<Shelves> preferred = owner_->shelves->preference();
    std::shared_ptr<std::byte> block = preferred ? Shelves::lend(preferred, bytes) : nullptr;
    // Another thread may have changed the source meanwhile.
    if (block && preferred == owner_->shelves->preference()) return block;
  }
  if (bytes > recycled_bytes_max) return Shelves::lend(owner_->shelves, bytes);
  return {static_cast<std::byte*>(take_recycled(bytes)),
          [bytes](std::byte* block) { recycle(block, bytes); }, Recycling<std::byte>()};
}

void BufferPool::prefer(Source source) const {
  owner_->shelves->prefer(source ? std::make_shared<Shelves>(std::move(source)) : nullptr);
}

}  // namespace gradsum
