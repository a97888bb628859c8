#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace gradsum::train {

/// Bytes that can be read any number of times, from any offset. It holds no descriptor, so a job
/// may name more files than a process can open.
class Source {
 public:
  /// Throws Error unless `path` is a regular file.
  static Source file(const std::string& path);
  static Source memory(std::string name, std::string text);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Fills `bytes`, which must end within size().
  void read(std::int64_t offset, std::span<char> bytes) const;

  /// Throws Error as "name:line: cause".
  [[noreturn]] void fail(std::int64_t line, std::string_view cause) const;
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::string name_;
  std::int64_t size_ = 0;
  std::shared_ptr<const std::string> text_;
};

}  // namespace gradsum::train
