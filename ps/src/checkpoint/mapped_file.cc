#include "ps/src/checkpoint/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

class MappedInput final : public InputFile {
 public:
  explicit MappedInput(std::shared_ptr<const MappedFile> file) : file_(std::move(file)) {}

  std::uint64_t size() const override { return file_->bytes().size(); }
  std::uint64_t version() const override { return 0; }
  void read(std::uint64_t offset, std::span<std::byte> bytes) const override {
    if (offset > size() || bytes.size() > size() - offset) fail("it ends early");
    const std::span<const std::byte> stretch = file_->bytes().subspan(offset, bytes.size());
    MappedFile::read_ahead(stretch);
    std::ranges::copy(stretch, bytes.begin());
  }

 private:
  std::shared_ptr<const MappedFile> file_;
};

}  // namespace

std::unique_ptr<InputFile> MappedFile::as_input(std::shared_ptr<const MappedFile> file) {
  return std::make_unique<MappedInput>(std::move(file));
}

MappedFile::MappedFile(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const off_t size = descriptor < 0 ? -1 : ::lseek(descriptor, 0, SEEK_END);
  void* start = size < 0 ? MAP_FAILED : ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const std::error_code cause(errno, std::generic_category());
  if (descriptor >= 0) ::close(descriptor);
  if (start == MAP_FAILED) fail("cannot map {:?}: {}", path, cause.message());
  bytes_ = {static_cast<std::byte*>(start), static_cast<std::size_t>(size)};
  ::madvise(start, bytes_.size(), MADV_RANDOM);
}

MappedFile::~MappedFile() { ::munmap(bytes_.data(), bytes_.size()); }

void MappedFile::read_ahead(std::span<const std::byte> stretch) {
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(stretch.data()) %
                                static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(const_cast<std::byte*>(stretch.data() - into_page), stretch.size() + into_page,
            MADV_WILLNEED);
}

}  // namespace gradsum::ps
