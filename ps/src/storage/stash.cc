#include "ps/src/storage/stash.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include <sys/mman.h>
#include "ps/src/storage/arena.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t stash_block_bytes = std::size_t{16} << 10;
/// A stash may have this much whatever the budget, as a save has its buffer.
constexpr std::size_t slab_bytes_min = std::size_t{256} << 10;
constexpr std::size_t slab_bytes_max = std::size_t{64} << 20;

}  // namespace

void Stash::Log::prefetch(std::size_t bytes) const {
  const std::size_t filled = (size_ - spilled()) % stash_block_bytes;
  for (std::size_t at = filled; filled > 0 && at < std::min(filled + bytes + 63, stash_block_bytes);
       at += 64)
    __builtin_prefetch(blocks_.back() + at, 1);
}

void Stash::Log::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if ((size_ - spilled()) % stash_block_bytes == 0) {
      stash_.find_block();
      if (stash_.has_lapsed()) return;
      blocks_.push_back(stash_.free_blocks_.back());
      stash_.free_blocks_.pop_back();
    }
    const std::size_t filled = (size_ - spilled()) % stash_block_bytes;
    const std::size_t count = std::min(bytes.size(), stash_block_bytes - filled);
    std::memcpy(blocks_.back() + filled, bytes.data(), count);
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void Stash::Log::read(std::size_t first, std::span<std::byte> bytes) const {
  stash_.require_whole();
  for (std::size_t count = 0; !bytes.empty(); first += count, bytes = bytes.subspan(count)) {
    if (first < spilled()) {
      const Extent& extent = *std::ranges::upper_bound(extents_, first, {}, &Extent::end);
      count = std::min(bytes.size(), extent.end - first);
      stash_.overflow_->read(extent.overflow_end - (extent.end - first), bytes.first(count));
      continue;
    }
    const std::size_t at = first - spilled();
    count = std::min(bytes.size(), stash_block_bytes - at % stash_block_bytes);
    std::memcpy(bytes.data(), blocks_[at / stash_block_bytes] + at % stash_block_bytes, count);
  }
}

void Stash::Log::clear() {
  free_blocks();
  extents_ = std::vector<Extent>();
  size_ = 0;
}

void Stash::Log::spill() {
  if (blocks_.empty()) return;
  std::size_t left = size_ - spilled();
  stash_.overflow_bytes_ += left;
  for (const std::byte* block : blocks_) {
    const std::size_t count = std::min(left, stash_block_bytes);
    stash_.overflow_->append({block, count});
    left -= count;
  }
  extents_.push_back({size_, stash_.overflow_bytes_});
  free_blocks();
}

void Stash::Log::free_blocks() {
  stash_.free_blocks_.insert(stash_.free_blocks_.end(), blocks_.begin(), blocks_.end());
  blocks_.clear();
}

Stash::Stash(MemoryBudget& budget, std::unique_ptr<Overflow> overflow)
    : budget_(budget), overflow_(std::move(overflow)) {
  budget_.add(*this);
}

void Stash::require_whole() const {
  if (lapse_) throw Error(*lapse_);
}

void Stash::lapse(const std::string& reason) {
  lapse_ = lapse_.value_or(reason);
  for (Log& log : logs_) log.clear();
  free_memory();
}

void Stash::close() {
  std::vector<std::shared_ptr<std::byte>> slabs;
  std::unique_ptr<Overflow> overflow;
  const auto held = lock();
  slabs = std::move(slabs_);
  overflow = std::move(overflow_);
  lapse("it has ended");
}

void Stash::give_back() {
  const auto held = lock();
  for (Log& log : logs_) spill(log);
  free_memory();
}

void Stash::find_block() {
  if (!free_blocks_.empty() || lapse_) return;
  if (reserved_bytes_ == 0) reserve_slab();
  for (std::size_t end = std::exchange(reserved_bytes_, 0); end > 0; end -= stash_block_bytes)
    free_blocks_.push_back(slabs_.back().get() + end - stash_block_bytes);
  if (!free_blocks_.empty() && borrowed_bytes_ >= slab_bytes_max) reserve_slab();
  while (free_blocks_.empty() && !lapse_) spill(logs_[spills_++ % logs_.size()]);
}

void Stash::reserve_slab() try {
  const std::size_t wanted = std::clamp(8 * borrowed_bytes_, slab_bytes_min, slab_bytes_max);
  const std::size_t bytes =
      slabs_.empty() ? wanted : std::min(wanted, budget_.spare() / slab_bytes_min * slab_bytes_min);
  if (bytes == 0) return;
  slabs_.push_back(arena::allocate(bytes));
  borrowed_bytes_ += reserved_bytes_ = bytes;
  prepared_bytes_ = 0;
} catch (const Error& error) {
  lapse(error.what());
}

void Stash::prepare() {
  auto held = lock();
  if (prepared_bytes_ + arena::huge_page_bytes > reserved_bytes_) return;
  const std::shared_ptr<std::byte> slab = slabs_.back();
  std::byte* first =
      slab.get() + std::exchange(prepared_bytes_, prepared_bytes_ + arena::huge_page_bytes);
  held.unlock();
  // MADV_POPULATE_WRITE, which older headers lack and older kernels refuse.
  constexpr int populate_write = 23;
  ::madvise(first, arena::huge_page_bytes, populate_write);
}

void Stash::spill(Log& log) {
  if (log.blocks_.empty()) return;
  if (!overflow_) return lapse("more rows have changed meanwhile than the server has room to keep");
  try {
    log.spill();
  } catch (const std::exception& error) {
    lapse(error.what());
  }
}

void Stash::free_memory() {
  free_blocks_.clear();
  slabs_.clear();
  borrowed_bytes_ = reserved_bytes_ = 0;
}

}  // namespace gradsum::ps
