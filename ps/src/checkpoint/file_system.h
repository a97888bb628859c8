#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// All that checkpoints ask of a disk, so that a test can fail or drop any of it. Every call throws
// Error naming the path and the cause.

namespace gradsum::ps {

class OutputFile {
 public:
  virtual ~OutputFile() = default;

  virtual void append(std::span<const std::byte> bytes) = 0;
  /// Has the disk begin on what was appended, so that sync() will find less to do.
  virtual void start_sync() {}
  /// What was appended now outlives a crash, if the file's name does.
  virtual void sync() = 0;
};

class InputFile {
 public:
  virtual ~InputFile() = default;

  virtual std::uint64_t size() const = 0;
  /// A number that changes whenever some program writes to the file or replaces it.
  virtual std::uint64_t version() const = 0;
  /// Fills all of `bytes`.
  virtual void read(std::uint64_t offset, std::span<std::byte> bytes) const = 0;
};

/// Threads may share one.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  /// A new or emptied file.
  virtual std::unique_ptr<OutputFile> create(const std::string& path) = 0;
  /// A new file that will be renamed to `target`. It gets the owner and permissions of a file
  /// there.
  virtual std::unique_ptr<OutputFile> create_for(const std::string& path,
                                                 const std::string& /*target*/) {
    return create(path);
  }
  virtual std::unique_ptr<InputFile> open(const std::string& path) = 0;
  virtual bool exists(const std::string& path) = 0;
  virtual bool is_link(const std::string& path) = 0;
  /// The names in a folder; none if there is no such folder.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  /// With its parents, all synced.
  virtual void make_folder(const std::string& folder) = 0;
  /// The names in the folder now outlive a crash.
  virtual void sync_folder(const std::string& folder) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// A file, an empty folder, or a link and not what it leads to.
  virtual void remove(const std::string& path) = 0;
  /// Null if another holds the folder's lock, which lasts until its result is released. On a file
  /// system without locks it always succeeds.
  virtual std::shared_ptr<void> try_lock(const std::string& folder) = 0;
};

/// The machine's files. With a `root`, paths are relative to that folder and cannot lead out of it.
std::shared_ptr<FileSystem> real_files(const std::optional<std::string>& root = std::nullopt);

}  // namespace gradsum::ps
