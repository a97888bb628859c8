#pragma once

#include <cstddef>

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
  /// Address space. Only the part that has been used is memory.
  static constexpr std::size_t bytes = std::size_t{1} << 30;

  /// Throws Error, naming the cause, if the system gives none.
  Segment();

  int descriptor() const { return file_.get(); }
  /// As a BufferPool::Source. Throws Error if the system has no memory for it.
  std::shared_ptr<std::byte> allocate(std::size_t block_bytes);
  /// Where `part` starts, if it lies within.
  std::optional<std::size_t> offset_of(std::span<const std::byte> part) const;

  /// Maps another process's segment for reading. Throws Error if it cannot, or if that is none.
  static std::shared_ptr<const std::byte> map_foreign(int descriptor);

 private:
  void give_back(std::size_t offset, std::size_t block_bytes);
  /// Makes the pages below `end` exist, so that no access can fault for want of memory.
  void commit(std::size_t end);

  UnsharedDescriptor file_;
  std::shared_ptr<std::byte> memory_;
  std::mutex mutex_;
  /// The start and the end of each stretch that is not in use. No two touch.
  std::map<std::size_t, std::size_t> free_ = {{0, bytes}};
  std::size_t committed_ = 0;
};

}  // namespace gradsum::ps
