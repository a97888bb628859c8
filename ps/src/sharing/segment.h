#pragma once

#include <unistd.h>

#include <cstddef>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "ps/src/system/unshared_descriptor.h"

namespace gradsum::ps {

/// Memory that one process writes and others of its host read. It is a file with no name, so it
/// takes no room in /dev/shm, only a process that is handed its descriptor can map it, and it goes
/// with the last of those, however they end. Any thread may use it.
class Segment : public std::enable_shared_from_this<Segment> {
 public:
  /// Address space. Only the blocks that are in use are memory.
  static constexpr std::size_t bytes = std::size_t{1} << 30;

  /// Throws Error, naming the cause, if the system gives none.
  Segment();

  int descriptor() const { return file_.get(); }
  /// As a BufferPool::Source. Throws Error if the system has no memory for it.
  std::shared_ptr<std::byte> allocate(std::size_t block_bytes);
  /// From now on a block that is freed keeps its bytes, for a reader that may still have it.
  void freeze() { is_frozen_ = true; }

  /// Where `part` starts, if it lies within.
  std::optional<std::size_t> offset_of(std::span<const std::byte> part) const;

  /// Maps another process's segment for reading. Throws Error if it cannot, or if that is none.
  static std::shared_ptr<const std::byte> map_foreign(int descriptor);

 private:
  void give_back(std::size_t offset, std::size_t block_bytes);
  /// As fallocate. Returns whether it has worked.
  bool change_pages(int mode, std::size_t offset, std::size_t block_bytes) const;

  UnsharedDescriptor file_;
  std::shared_ptr<std::byte> memory_;
  std::mutex mutex_;
  /// The start and the end of each stretch that is not in use. No two touch.
  std::map<std::size_t, std::size_t> free_ = {{0, bytes}};
  std::atomic<bool> is_frozen_ = false;
  pid_t owner_ = getpid();
};

}  // namespace gradsum::ps
