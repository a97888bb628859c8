#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "ps/src/checkpoint/file_system.h"

namespace gradsum::ps {

/// A file in read-only memory, whose pages all processes share. It holds no descriptor, and stays
/// whole when the file is removed. A page is read from the disk by itself, when it is first used.
class MappedFile {
 public:
  /// Throws Error naming the path and the cause.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// It holds on to `file`.
  static std::unique_ptr<InputFile> as_input(std::shared_ptr<const MappedFile> file);

  std::span<const std::byte> bytes() const { return bytes_; }
  /// Starts to read a stretch of some mapped file from the disk, all of which is about to be used.
  static void read_ahead(std::span<const std::byte> stretch);

 private:
  std::span<std::byte> bytes_;
};

}  // namespace gradsum::ps
