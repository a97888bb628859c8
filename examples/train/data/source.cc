#include "examples/train/data/source.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace gradsum::train {

Source Source::file(const std::string& path) {
  Source source;
  source.name_ = path;
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) source.fail(error.message());
  if (std::filesystem::is_directory(status)) source.fail("is a folder; name the files in it");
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

void Source::read(std::int64_t offset, std::span<char> bytes) const {
  if (text_) {
    text_->copy(bytes.data(), bytes.size(), static_cast<std::size_t>(offset));
    return;
  }
  std::ifstream file(name_, std::ios::binary);
  if (!file) fail(std::generic_category().message(errno));
  if (!file.seekg(offset).read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
    fail(file.eof() ? "changed while it was being read" : std::generic_category().message(errno));
  }
}

void Source::fail(std::int64_t line, std::string_view cause) const {
  throw Error(fmt::format("{}:{}: {}", name_, line, cause));
}

void Source::fail(std::string_view cause) const {
  throw Error(fmt::format("{}: {}", name_, cause));
}

}  // namespace gradsum::train
