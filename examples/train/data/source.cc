#include "examples/train/data/source.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

namespace gradsum::train {

Source Source::file(const std::string& path) {
  Source source;
  source.name_ = path;
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) source.fail(error.message());
  if (!std::filesystem::is_regular_file(status)) {
    source.fail("is not a regular file; data is read several times, so a pipe will not do");
  }
  source.size_ = static_cast<std::int64_t>(std::filesystem::file_size(path));
  return source;
}

Source Source::memory(std::string name, std::string text) {
  Source source;
  source.name_ = std::move(name);
  source.size_ = static_cast<std::int64_t>(text.size());
  source.text_ = std::make_shared<const std::string>(std::move(text));
  return source;
}

Source Source::part(std::string name, std::shared_ptr<const File> file, std::int64_t offset,
                    std::int64_t size) {
  Source source;
  source.name_ = std::move(name);
  source.size_ = size;
  source.shared_file_ = std::move(file);
  source.offset_ = offset;
  return source;
}

void Source::read(std::int64_t offset, std::span<char> bytes) const {
  if (text_) {
    text_->copy(bytes.data(), bytes.size(), static_cast<std::size_t>(offset));
    return;
  }
  const File own(shared_file_ ? nullptr : std::fopen(name_.c_str(), "re"));
  std::FILE* file = shared_file_ ? shared_file_->get() : own.get();
  if (file == nullptr) fail(std::generic_category().message(errno));
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file), bytes.data(), bytes.size(), offset_ + offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(std::generic_category().message(errno));
    if (count == 0) fail("changed while it was being read");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

std::string Source::top(std::int64_t bytes) const {
  std::string text(static_cast<std::size_t>(std::min(size_, bytes)), '\0');
  read(0, text);
  return text;
}

void Source::fail(std::int64_t line, std::string_view cause) const {
  throw Error(fmt::format("{}:{}: {}", name_, line, cause));
}

void Source::fail(std::string_view cause) const {
  throw Error(fmt::format("{}: {}", name_, cause));
}

}  // namespace gradsum::train
