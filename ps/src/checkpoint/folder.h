#pragma once

#include <cstdint>
#include <optional>
#include <span>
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
/// Returns the file, for the caller to sync.
std::unique_ptr<OutputFile> write_text(FileSystem& files, const std::string& path,
                                       const std::string& text);

/// That of the checkpoint at `path`.
Manifest read_manifest(FileSystem& files, const std::string& path);
/// The same, or nothing if it cannot be read.
std::optional<Manifest> try_manifest(FileSystem& files, const std::string& path);

/// Version 1 names no runs, so only the checkpoints that the one at `path` rests on are known to
/// have led to it.
Manifest with_ancestors(FileSystem& files, const std::string& path, Manifest manifest);

/// A folder of numbered checkpoints. One is written as a draft, under a name that nothing reads,
/// and is renamed when all of it is on the disk. It becomes a draft again before it is removed.
class Folder {
 public:
  Folder(FileSystem& files, std::string path) : files_(files), path_(std::move(path)) {}

  /// Whether it is the name of one of a folder's checkpoints.
  static bool is_numbered(const std::string& name);
  /// Those of its checkpoints, ascending.
  std::vector<std::uint64_t> numbers() const;
  /// One that no checkpoint or draft has.
  std::uint64_t next_number() const;
  std::string checkpoint(std::uint64_t number) const;
  std::string draft(std::uint64_t number) const;
  /// Where the servers of a run put its final checkpoint together.
  std::string final_draft(std::uint64_t run) const;

  /// The paths of all drafts, final ones included.
  std::vector<std::string> drafts() const;

  /// Whether the folder is itself one checkpoint.
  bool is_checkpoint() const;

  struct Latest {
    std::optional<std::string> path{};
    /// A sentence on a later checkpoint that it has passed over, if there is one.
    std::string passed_over{};
  };
  /// What a load takes: the folder itself if it is a checkpoint, and otherwise its latest whole
  /// one, preferring those of `own_run`, and of those with `asked_for` the ones that are not
  /// periodic. One whose manifest is damaged is not passed over, so that the load names it.
  Latest latest(std::optional<std::uint64_t> own_run = std::nullopt, bool asked_for = false) const;
  /// The same, with a path. Throws Error if there is none.
  Latest require_latest() const;

  /// Turns the folder `from` into a checkpoint, and returns the manifest's checksum. Throws
  /// Error if some variable is not complete.
  std::uint64_t publish(const std::string& from, const Manifest& manifest) const;

  /// The checkpoints that `newest` replaces, latest first, but for the last `keep` whole ones, of
  /// which it is one, and for those that any remaining checkpoint rests on. `newest` need not be
  /// published yet.
  std::vector<std::uint64_t> surplus(const Manifest& newest, std::size_t keep) const;
  /// Removes those. The caller holds the folder's lock.
  void prune(const Manifest& newest, std::size_t keep) const;
  /// Removes what saves have left unfinished. The caller holds the folder's lock.
  void sweep() const;
  /// Removes a draft, though no file in it that gradsum has not written.
  void remove_draft(const std::string& draft) const;

 private:
  /// Why a load of the folder passes over `manifest`, or nothing. `earlier` are the numbers below
  /// it.
  std::string objection_to(const Manifest& manifest, std::span<const std::uint64_t> earlier) const;

  FileSystem& files_;
  std::string path_;
};

}  // namespace gradsum::ps
