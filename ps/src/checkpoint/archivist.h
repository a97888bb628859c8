#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/manifest.h"
#include "ps/src/server/catalog.h"

namespace gradsum::ps {

class Loader;
class Saver;

/// A shard's side of the checkpoint messages.
class Archivist {
 public:
  /// Both outlive it.
  Archivist(const ShardOptions& options, Catalog& catalog);
  ~Archivist();

  /// If it throws while restoring(), the tables are spoilt. Otherwise they are as they were.
  Reply handle(const CheckpointRequest& request);
  bool restoring() const { return restoring_; }
  /// The checkpoint's step, once, after a restore has ended.
  std::optional<std::uint64_t> take_restored_step();
  /// The catalog is about to change: drops a save that is under way. Throws Error during a restore.
  void interrupt();
  /// The same, before a change that a stopping server must save.
  void note_change();

  /// See Shard::save_alone.
  std::string save_alone(const std::string& folder, std::uint64_t job, std::uint64_t step);

 private:
  struct OpenedSave {
    std::string folder;
    std::uint64_t number;
    /// What an increment rests on.
    std::vector<SavedFile> base;
    std::shared_ptr<void> lock;
  };

  FileSystem& files() const;
  Reply on(const FindCheckpoint& request) const;
  Reply on(const OpenSave& request);
  Reply on(const WritePart& request);
  Reply on(const PublishSave& request);
  Reply on(const AbandonSave& request);
  Reply on(const VerifyPart& request);
  Reply on(const RestorePart& request);
  Reply on(const NextSlice& request);

  const ShardOptions& options_;
  Catalog& catalog_;
  std::unique_ptr<Saver> saver_;
  std::unique_ptr<Loader> loader_;
  bool restoring_ = false;
  std::optional<std::uint64_t> restored_step_;
  /// Whether values have changed since the job began or loaded.
  bool changed_ = false;
  /// The checkpoint that this shard has begun to write since the last change.
  std::string written_to_;
  // On the first shard:
  std::optional<OpenedSave> opened_;
  /// The checksum of the manifest since which all shards have noted their changed rows.
  std::optional<std::uint64_t> base_;
};

}  // namespace gradsum::ps
