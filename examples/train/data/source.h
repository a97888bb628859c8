#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "examples/train/data/file.h"

namespace gradsum::train {

/// Bytes that any thread can read any number of times, from any offset. It holds no descriptor of
/// its own, so a job may name more files than a process can open.
class Source {
 public:
  /// Throws Error unless `path` is a regular file.
  static Source file(const std::string& path);
  static Source memory(std::string name, std::string text);
  /// The `size` bytes from `offset` of an open file, which several sources may share.
  static Source part(std::string name, std::shared_ptr<const File> file, std::int64_t offset,
                     std::int64_t size);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Fills `bytes`, which must end within size().
  void read(std::int64_t offset, std::span<char> bytes) const;
  /// Up to so many of the first bytes.
  std::string top(std::int64_t bytes) const;

  /// Throws Error as "name:line: cause".
  [[noreturn]] void fail(std::int64_t line, std::string_view cause) const;
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::string name_;
  std::int64_t size_ = 0;
  std::shared_ptr<const std::string> text_;
  std::shared_ptr<const File> shared_file_;
  std::int64_t offset_ = 0;
};

}  // namespace gradsum::train
