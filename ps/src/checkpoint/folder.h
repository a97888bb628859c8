#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/checkpoint/manifest.h"

namespace gradsum::ps {

constexpr const char* manifest_name = "manifest.json";

/// Whether a save writes files of that name.
bool is_checkpoint_file(const std::string& name);

/// The text of a manifest.
std::string read_text(FileSystem& files, const std::string& path);
/// That of the checkpoint at `path`.
Manifest read_manifest(FileSystem& files, const std::string& path);

/// A folder of numbered checkpoints. One is written as a draft, under a name that nothing reads,
/// and is renamed when all of it is on the disk. It becomes a draft again before it is removed.
class Folder {
 public:
  Folder(FileSystem& files, std::string path) : files_(files), path_(std::move(path)) {}

  /// Those of its checkpoints, ascending.
  std::vector<std::uint64_t> numbers() const;
  /// One that no checkpoint or draft has.
  std::uint64_t next_number() const;
  std::string checkpoint(std::uint64_t number) const;
  std::string draft(std::uint64_t number) const { return draft(checkpoint_name(number)); }
  std::string draft(const std::string& name) const;
  /// The path of its latest checkpoint; or its own, if it is one.
  std::optional<std::string> latest() const;

  /// Notes in `draft` that a shard's file is complete. `part` is a manifest of that file alone.
  void leave_receipt(const std::string& draft, const Manifest& part) const;
  /// Whether every shard has finished writing its receipt.
  bool has_receipts(const std::string& draft, int shards) const;
  /// The receipts of all shards as one manifest. Throws Error if a receipt or a file is not whole.
  Manifest join_receipts(const std::string& draft, int shards) const;
  /// Turns draft(manifest.number) into a checkpoint, and returns the manifest's checksum.
  std::uint64_t publish(const Manifest& manifest) const;

  /// Removes all but the last `keep` checkpoints and those that they rest on.
  void prune(std::size_t keep) const;
  /// Removes the drafts, though no file that gradsum has not written.
  void sweep() const;

 private:
  FileSystem& files_;
  std::string path_;
};

}  // namespace gradsum::ps
