#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "ps/src/disk/spill_disk.h"

namespace gradsum::ps {

/// Reads all of `bytes`. Returns 0 or an errno, which is ENODATA past the file's end.
int read_fully(int file, std::uint64_t offset, std::span<std::byte> bytes);

/// Keeps many reads in flight. For one thread at a time.
class BatchReader {
 public:
  virtual ~BatchReader() = default;

  /// As SpillFile::read_each, but returns 0 or the errno of a read that has failed.
  virtual int read(int file, std::span<const SpillFile::Extent> extents,
                   const SpillFile::Take& take) = 0;
};

/// Uses io_uring, or threads where that is not allowed. It has `buffer_bytes` in flight, or more if
/// one extent needs it.
std::unique_ptr<BatchReader> make_batch_reader(std::size_t buffer_bytes);

}  // namespace gradsum::ps
