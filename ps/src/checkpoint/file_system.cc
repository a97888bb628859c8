#include "ps/src/checkpoint/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "core/src/fail.h"
#include "core/src/hash.h"
#include "ps/src/system/unshared_descriptor.h"

namespace gradsum::ps {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_on(const char* action, const std::string& path,
                          std::error_code cause = {errno, std::generic_category()}) {
  fail("cannot {} {:?}: {}", action, path, cause.message());
}

class File final : public OutputFile, public InputFile {
 public:
  /// Messages call it `name`. O_NONBLOCK keeps a pipe in a file's place from hanging the server.
  File(const fs::path& path, std::string name, int flags, mode_t mode = 0666)
      : name_(std::move(name)),
        descriptor_(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode)) {
    if (descriptor_ < 0) fail_on((flags & O_CREAT) != 0 ? "create" : "open", name_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() override { ::close(descriptor_); }

  void append(std::span<const std::byte> bytes) override {
    // Writing past this limit would raise SIGXFSZ, which ends the process.
    rlimit limit{};
    appended_bytes_ += bytes.size();
    if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && appended_bytes_ > limit.rlim_cur) {
      fail_on("write", name_, std::make_error_code(std::errc::file_too_large));
    }
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) fail_on("write", name_);
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
    }
  }

  // sync() reports any trouble.
  void start_sync() override { ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

  void sync() override {
    if (::fsync(descriptor_) != 0) fail_on("sync", name_);
  }

  void take_rights_of(const struct stat& model) {
    mode_t mode = model.st_mode & 0777;
    // The rights of one group must not pass to another.
    if (::fchown(descriptor_, model.st_uid, model.st_gid) != 0 &&
        ::fchown(descriptor_, static_cast<uid_t>(-1), model.st_gid) != 0) {
      mode &= ~S_IRWXG;
    }
    if (::fchmod(descriptor_, mode) != 0) fail_on("set the permissions of", name_);
  }

  std::uint64_t size() const override { return static_cast<std::uint64_t>(status().st_size); }

  std::uint64_t version() const override {
    const struct stat now = status();
    return mix(now.st_ino) ^ (static_cast<std::uint64_t>(now.st_ctim.tv_sec) << 30) ^
           static_cast<std::uint64_t>(now.st_ctim.tv_nsec);
  }

  void read(std::uint64_t offset, std::span<std::byte> bytes) const override {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count = ::pread(descriptor_, bytes.data() + done, bytes.size() - done,
                                    static_cast<off_t>(offset + done));
      if (count == 0) fail("cannot read {:?}: it ends early", name_);
      if (count < 0 && errno != EINTR) fail_on("read", name_);
      done += std::max<ssize_t>(count, 0);
    }
  }

 private:
  struct stat status() const {
    struct stat found {};
    if (::fstat(descriptor_, &found) != 0) fail_on("read", name_);
    return found;
  }

  std::string name_;
  int descriptor_;
  std::uint64_t appended_bytes_ = 0;
};

class RealFiles final : public FileSystem {
 public:
  explicit RealFiles(const std::optional<std::string>& root) {
    if (!root) return;
    make_folder(*root);
    root_ = fs::canonical(*root);
  }

  std::unique_ptr<OutputFile> create(const std::string& path) override {
    return std::make_unique<File>(resolve(path), path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  }

  std::unique_ptr<OutputFile> create_for(const std::string& path,
                                         const std::string& target) override {
    struct stat old {};
    if (::stat(resolve(target).c_str(), &old) != 0) return create(path);
    ::unlink(resolve_name(path).c_str());
    auto file = std::make_unique<File>(resolve_name(path), path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    file->take_rights_of(old);
    return file;
  }

  std::unique_ptr<InputFile> open(const std::string& path) override {
    return std::make_unique<File>(resolve(path), path, O_RDONLY);
  }

  bool exists(const std::string& path) override {
    std::error_code error;
    const bool found = fs::exists(resolve(path), error);
    if (error) fail_on("look for", path, error);
    return found;
  }

  bool is_link(const std::string& path) override {
    std::error_code ignored;
    return fs::is_symlink(resolve_name(path), ignored);
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(resolve(folder), error); !error && entry != end(entry);
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory) fail_on("list", folder, error);
    return names;
  }

  void make_folder(const std::string& folder) override {
    fs::path made;
    for (const fs::path& part : fs::absolute(resolve(folder))) {
      std::error_code error;
      if (fs::create_directory(made / part, error)) File(made, folder, O_RDONLY).sync();
      if (error) fail_on("make the folder", folder, error);
      made /= part;
    }
  }

  void sync_folder(const std::string& folder) override {
    File(resolve(folder), folder, O_RDONLY).sync();
  }

  void rename(const std::string& from, const std::string& to) override {
    if (std::rename(resolve_name(from).c_str(), resolve_name(to).c_str()) != 0)
      fail_on("rename", from);
  }

  void remove(const std::string& path) override {
    if (std::remove(resolve_name(path).c_str()) != 0) fail_on("remove", path);
  }

  // NFS shares a lock between hosts only if it is on a regular file that is open for writing.
  std::shared_ptr<void> try_lock(const std::string& folder) override {
    const std::string path = folder + "/.lock";
    const fs::path full = resolve_name(path);
    const auto file = std::make_shared<UnsharedDescriptor>([&] {
      const int descriptor =
          ::open(full.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK, 0666);
      if (descriptor < 0) fail_on("create", path);
      return descriptor;
    });
    // So that the folder's other users can open it for writing too. Only its owner may do this.
    ::fchmod(file->get(), 0666);
    const bool is_taken = ::flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    return is_taken ? nullptr : file;
  }

 private:
  /// As resolve(), but a link at the end is not followed. The name is gradsum's own choice.
  fs::path resolve_name(const fs::path& path) const {
    return root_ ? resolve(path.parent_path() / ".") / path.filename() : path;
  }

  fs::path resolve(const std::string& path) const {
    if (path.empty() || path.find('\0') != std::string::npos) fail("{:?} is not a path", path);
    if (!root_) return path;
    // Normalised first: past a folder that does not exist, ".." would hide a link from the check.
    std::error_code error;
    fs::path full = fs::weakly_canonical((*root_ / path).lexically_normal(), error);
    if (error) fail_on("follow", path, error);
    if (std::ranges::mismatch(*root_, full).in1 != root_->end()) {
      fail("{:?} is outside the server's checkpoint folder", path);
    }
    return full;
  }

  std::optional<fs::path> root_;
};

}  // namespace

std::shared_ptr<FileSystem> real_files(const std::optional<std::string>& root) {
  return std::make_shared<RealFiles>(root);
}

}  // namespace gradsum::ps
