#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include <functional>
#include <utility>
#include <vector>
#include "core/src/fail.h"

namespace gradsum::ps {

/// The memory that a shard's stores may take together.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::size_t bytes_max) : bytes_max_(bytes_max) {}

  std::size_t bytes_max() const { return bytes_max_; }
  std::size_t used() const { return used_; }
  std::size_t room() const { return lifted_ ? SIZE_MAX : bytes_max_ - std::min(used_, bytes_max_); }
  /// While a replica catches up, it holds things that its source does not.
  void lift(bool lifted) { lifted_ = lifted; }

  /// Uses memory that the stores do not need yet. It never costs them a refusal, so replicas agree
  /// on those whatever each has lent.
  class Borrower {
   public:
    virtual ~Borrower() = default;

    virtual std::size_t borrowed_bytes() const = 0;
    virtual void give_back() = 0;
  };
  void add(Borrower& borrower) { borrowers_.push_back(&borrower); }
  void remove(Borrower& borrower) { std::erase(borrowers_, &borrower); }
  std::size_t lent() const {
    std::size_t bytes = 0;
    for (const Borrower* each : borrowers_) bytes += each->borrowed_bytes();
    return bytes;
  }
  /// How much more may be borrowed: in all, half of the room or an eighth if a cache has it, and a
  /// quarter of what the stores use or 256 MiB.
  std::size_t spare() const {
    const std::size_t most =
        std::min(room() / (fit_cache_ ? 8 : 2), std::max(used_ / 4, std::size_t{256} << 20));
    return most - std::min(most, lent());
  }
  /// Says that a cache fills the room. `fit` is called whenever a share has grown, before its store
  /// takes the memory.
  void set_cache(std::function<void()> fit) { fit_cache_ = std::move(fit); }

  /// One store's part, which goes back when it ends.
  class Share {
   public:
    Share(MemoryBudget& budget, std::string title) : budget_(budget), title_(std::move(title)) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_.used_ -= bytes_; }

    std::size_t bytes() const { return bytes_; }
    /// Throws Error, and stays as it is, if the others leave less than `bytes`.
    void resize(std::size_t bytes) {
      const std::size_t others = budget_.used_ - bytes_;
      if (bytes > bytes_ && bytes - bytes_ > budget_.room()) {
        fail("{} needs {} bytes on a shard whose memory limit is {}, of which other tables use {}",
             title_, bytes, budget_.bytes_max_, others);
      }
      const bool grows = bytes > std::exchange(bytes_, bytes);
      budget_.used_ = others + bytes;
      for (Borrower* each : budget_.borrowers_) {
        if (budget_.lent() > budget_.room()) each->give_back();
      }
      if (grows && budget_.fit_cache_) budget_.fit_cache_();
    }

   private:
    MemoryBudget& budget_;
    std::string title_;
    std::size_t bytes_ = 0;
  };

 private:
  std::size_t bytes_max_;
  std::size_t used_ = 0;
  bool lifted_ = false;
  std::vector<Borrower*> borrowers_;
  std::function<void()> fit_cache_;
};

}  // namespace gradsum::ps
