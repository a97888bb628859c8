#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ps/src/storage/memory_budget.h"

namespace gradsum::ps {

/// Where a save or a scan keeps the old values of what is written meanwhile. It borrows memory from
/// the shard's budget, and moves what does not fit to its overflow. Without one, or if that fails,
/// it lapses: it drops everything, and reads throw Error. So a write never waits for a reader, and
/// never fails for its sake.
///
/// The shard's thread makes it, appends and destroys it. Another may read, under lock().
class Stash final : MemoryBudget::Borrower {
 public:
  /// Both calls throw Error.
  class Overflow {
   public:
    virtual ~Overflow() = default;

    virtual void append(std::span<const std::byte> bytes) = 0;
    virtual void read(std::uint64_t offset, std::span<std::byte> bytes) = 0;
  };

  /// Bytes in the order of their coming. All calls need the stash's lock.
  class Log {
   public:
    explicit Log(Stash& stash) : stash_(stash) {}

    std::size_t size() const { return size_; }
    /// So many bytes are about to be appended.
    void prefetch(std::size_t bytes) const;
    void append(std::span<const std::byte> bytes);
    void read(std::size_t first, std::span<std::byte> bytes) const;
    void clear();

   private:
    friend class Stash;
    /// The bytes up to `end`, and after those of the extent before, lie before `overflow_end`.
    struct Extent {
      std::size_t end;
      std::uint64_t overflow_end;
    };

    std::size_t spilled() const { return extents_.empty() ? 0 : extents_.back().end; }
    void spill();
    void free_blocks();

    Stash& stash_;
    std::size_t size_ = 0;
    std::vector<Extent> extents_;
    /// The bytes after those.
    std::vector<std::byte*> blocks_;
  };

  /// `budget` outlives it.
  explicit Stash(MemoryBudget& budget, std::unique_ptr<Overflow> overflow = nullptr);
  Stash(const Stash&) = delete;
  Stash& operator=(const Stash&) = delete;
  ~Stash() override { budget_.remove(*this); }

  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  /// For the reading thread, now and then: faults in some memory that appends will soon need.
  void prepare();
  /// When nothing will be read again. It lapses, and frees its memory while it holds no lock.
  void close();
  // These need the lock.
  Log& add_log() { return logs_.emplace_back(*this); }
  bool has_lapsed() const { return lapse_.has_value(); }
  void require_whole() const;
  /// Gives up its contents and its memory. The first reason stays.
  void lapse(const std::string& reason);

 private:
  std::size_t borrowed_bytes() const override { return borrowed_bytes_; }
  void give_back() override;
  /// Makes sure that a block is free, unless it lapses.
  void find_block();
  /// Borrows the slab that it will use next, if it may.
  void reserve_slab();
  void spill(Log& log);
  void free_memory();

  MemoryBudget& budget_;
  std::unique_ptr<Overflow> overflow_;
  std::uint64_t overflow_bytes_ = 0;
  std::mutex mutex_;
  std::deque<Log> logs_;
  /// They take turns to be spilled.
  std::size_t spills_ = 0;
  std::vector<std::shared_ptr<std::byte>> slabs_;
  std::vector<std::byte*> free_blocks_;
  /// The size of the last slab while no block of it is listed yet, and how much of it is faulted
  /// in.
  std::size_t reserved_bytes_ = 0;
  std::size_t prepared_bytes_ = 0;
  std::atomic<std::size_t> borrowed_bytes_ = 0;
  std::optional<std::string> lapse_;
};

}  // namespace gradsum::ps
