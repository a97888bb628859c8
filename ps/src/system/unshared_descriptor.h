#pragma once

#include <functional>
#include <utility>

namespace gradsum::ps {

/// Owns a file descriptor that no forked child keeps open. A child's copy of a socket would hide
/// the parent's death from its peer, and its copy of a locked file would keep the lock.
///
/// In the child, the number stands for a socket that is connected to nothing. So the child may
/// destroy what it has inherited without closing a file of its own, and may open new descriptors.
class UnsharedDescriptor {
 public:
  UnsharedDescriptor() = default;
  /// Calls `open` while no thread can fork. That returns a descriptor with FD_CLOEXEC, or -1 and
  /// sets errno, which is kept. It must not block for long.
  explicit UnsharedDescriptor(const std::function<int()>& open);
  UnsharedDescriptor(UnsharedDescriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)) {}
  UnsharedDescriptor& operator=(UnsharedDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~UnsharedDescriptor();

  /// -1 if it owns none.
  int get() const { return number_; }

 private:
  int number_ = -1;
};

}  // namespace gradsum::ps
