#include "core/src/recycling.h"

#include <atomic>
#include <bit>
#include <new>

#include <algorithm>
#include <array>
#include <cstring>

namespace gradsum {
namespace {

#ifdef __SANITIZE_ADDRESS__
/// A sanitizer can only find the use of a block after its release if the heap gets it back.
constexpr bool recycles = false;
#else
constexpr bool recycles = true;
#endif

constexpr std::size_t smallest_bytes = 64;
constexpr std::align_val_t block_alignment{smallest_bytes};
/// Blocks come in the powers of two from smallest_bytes on.
constexpr std::size_t size_classes = std::bit_width(recycled_bytes_max / smallest_bytes);
constexpr std::size_t chain_length = 16;

std::size_t class_of(std::size_t bytes) {
  return std::bit_width((std::max<std::size_t>(bytes, 1) - 1) / smallest_bytes);
}

/// An idle block, and the first of `length` in a chain.
struct IdleBlock {
  IdleBlock* next;
  std::size_t length;
};

void free_chain(IdleBlock* chain) {
  while (chain != nullptr) ::operator delete(std::exchange(chain, chain->next), block_alignment);
}

/// Full chains, for any thread: one thread may make the messages that another drops. It has no
/// lock, which a fork could copy while it is held.
std::array<std::array<std::atomic<IdleBlock*>, 32>, size_classes> depot;

/// This thread's chains. They have no destructor, since blocks may come back after it would run.
thread_local std::array<IdleBlock*, size_classes> own_chains;
thread_local bool thread_has_ended = false;

struct ThreadEnd {
  ~ThreadEnd() {
    thread_has_ended = true;
    for (IdleBlock*& chain : own_chains) free_chain(std::exchange(chain, nullptr));
  }
};

/// Comes before this thread starts a chain.
bool may_keep_blocks() {
  if (thread_has_ended) return false;
  thread_local const ThreadEnd end;
  return true;
}

IdleBlock* withdraw(std::size_t size_class) {
  for (std::atomic<IdleBlock*>& place : depot.at(size_class)) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    if (IdleBlock* chain = place.exchange(nullptr)) return chain;
  }
  return nullptr;
}

void deposit(std::size_t size_class, IdleBlock* chain) {
  for (std::atomic<IdleBlock*>& place : depot.at(size_class)) {
    IdleBlock* empty = place.load(std::memory_order_relaxed);
    if (empty == nullptr && place.compare_exchange_strong(empty, chain)) return;
  }
  free_chain(chain);
}

}  // namespace

void* take_recycled(std::size_t bytes) {
  if (!recycles || bytes > recycled_bytes_max) return ::operator new(bytes, block_alignment);
  const std::size_t size_class = class_of(bytes);
  IdleBlock*& chain = own_chains[size_class];
  if (chain == nullptr && may_keep_blocks()) chain = withdraw(size_class);
  if (chain == nullptr) return ::operator new(smallest_bytes << size_class, block_alignment);
  return std::exchange(chain, chain->next);
}

void recycle(void* block, std::size_t bytes) noexcept {
  if (!recycles || bytes > recycled_bytes_max) return ::operator delete(block, block_alignment);
  const std::size_t size_class = class_of(bytes);
  IdleBlock*& chain = own_chains[size_class];
  if (chain == nullptr && !may_keep_blocks()) return ::operator delete(block, block_alignment);
  if (chain != nullptr && chain->length == chain_length)
    deposit(size_class, std::exchange(chain, nullptr));
  chain = new (block) IdleBlock{chain, chain == nullptr ? 1 : chain->length + 1};
}

}  // namespace gradsum
