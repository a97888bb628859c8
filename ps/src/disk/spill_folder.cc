#include "ps/src/disk/spill_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "core/src/fail.h"
#include "ps/src/disk/batch_reader.h"
#include "ps/src/system/open_files.h"
#include "ps/src/system/secrets.h"
#include "ps/src/system/unshared_descriptor.h"

namespace gradsum::ps {
namespace {

/// Lends a few batch readers to the threads that need one.
class ReaderPool {
 public:
  ReaderPool(std::size_t count, std::size_t buffer_bytes)
      : idle_(count), buffer_bytes_(buffer_bytes) {}

  int read(int file, std::span<const SpillFile::Extent> extents, const SpillFile::Take& take) {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return !idle_.empty(); });
    std::unique_ptr<BatchReader> reader = std::move(idle_.back());
    idle_.pop_back();
    lock.unlock();
    int error = ENOMEM;
    try {
      if (!reader) reader = make_batch_reader(buffer_bytes_);
      error = reader->read(file, extents, take);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `error` says so.
    }
    // It may still have reads in flight.
    if (error != 0) reader = nullptr;
    lock.lock();
    idle_.push_back(std::move(reader));
    returned_.notify_one();
    return error;
  }

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  /// Each is null until it is first needed.
  std::vector<std::unique_ptr<BatchReader>> idle_;
  std::size_t buffer_bytes_;
};

/// Its name is removed at once, so that the file goes with its process, however that ends.
class FolderFile final : public SpillFile {
 public:
  FolderFile(const std::filesystem::path& folder, std::shared_ptr<ReaderPool> readers)
      : path_(folder / fmt::format("gradsum-{:016x}.spill", random_id())),
        file_([&] { return ::open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600); }),
        readers_(std::move(readers)) {
    require(file_.get() < 0 ? errno : 0, "create");
    ::unlink(path_.c_str());
    if (::fcntl(file_.get(), F_SETFL, O_DIRECT) != 0)
      ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_RANDOM);
  }

  const std::string& path() const override { return path_; }

  void resize(std::uint64_t bytes) override {
    const auto size = static_cast<off_t>(bytes);
    int error = 0;
    if (size > size_ && TEMP_FAILURE_RETRY(::fallocate(file_.get(), 0, size_, size - size_)) != 0 &&
        errno != EOPNOTSUPP)
      error = errno;
    // A full disk keeps what part it could give.
    if (::ftruncate(file_.get(), error == 0 ? size : size_) != 0 && error == 0) error = errno;
    require(error, size > size_ ? "enlarge" : "shorten");
    size_ = size;
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
      require(count < 0 ? errno : 0, "write");
      offset += count;
      bytes = bytes.subspan(count);
    }
  }

  void read(std::uint64_t offset, std::span<std::byte> bytes) override {
    require(read_fully(file_.get(), offset, bytes), "read");
  }

  void read_each(std::span<const Extent> extents, const Take& take) override {
    if (!extents.empty()) require(readers_->read(file_.get(), extents, take), "read");
  }

 private:
  void require(int error, const char* action) const {
    if (error == 0) return;
    fail("cannot {} {:?}: {}", action, path_,
         error == ENODATA ? "it has been cut short" : std::generic_category().message(error));
  }

  std::string path_;
  UnsharedDescriptor file_;
  off_t size_ = 0;
  std::shared_ptr<ReaderPool> readers_;
};

class SpillFolder final : public SpillDisk {
 public:
  SpillFolder(std::filesystem::path folder, std::shared_ptr<ReaderPool> readers)
      : folder_(std::move(folder)), readers_(std::move(readers)) {}

  std::unique_ptr<SpillFile> create() override {
    // Each time, since it looks empty and may have been cleared away.
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) fail("cannot use the folder {:?}: {}", folder_.string(), error.message());
    return std::make_unique<FolderFile>(folder_, readers_);
  }

 private:
  std::filesystem::path folder_;
  std::shared_ptr<ReaderPool> readers_;
};

}  // namespace

std::shared_ptr<SpillDisk> open_spill_folder(const std::string& folder, const std::string& option,
                                             std::size_t memory_bytes_max, int shards) try {
  constexpr std::size_t shard_bytes_min = std::size_t{4} << 20;
  if (memory_bytes_max / shards < shard_bytes_min) {
    fail("expected a memory limit of at least {} bytes for each shard, got {}", shard_bytes_min,
         memory_bytes_max / shards);
  }
  const std::filesystem::path path = std::filesystem::absolute(folder);
  // Each table has a file, and they must leave a descriptor for a save.
  raise_open_files_limit();
  // For each shard's own thread, its fetches and its save.
  const std::size_t readers = 3 * static_cast<std::size_t>(shards);
  const std::size_t buffer_bytes = std::min<std::size_t>(memory_bytes_max / 32 / readers, 2 << 20);
  auto disk =
      std::make_shared<SpillFolder>(path, std::make_shared<ReaderPool>(readers, buffer_bytes));
  disk->create();
  return disk;
} catch (const std::filesystem::filesystem_error& error) {
  fail("{}: cannot use the folder {:?}: {}", option, folder, error.code().message());
} catch (const Error& error) {
  fail("{}: {}", option, error.what());
}

}  // namespace gradsum::ps
