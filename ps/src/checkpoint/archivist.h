#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/manifest.h"
#include "ps/src/tables/catalog.h"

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
  /// The same, before a change to the tables' contents.
  void note_change();
  /// The same, for a change that no increment can express.
  void note_redefinition() {
    note_change();
    base_.reset();
  }
  void note_saved(const Saved& news);

  const History& history() const { return history_; }
  /// For a replica that is catching up.
  void set_history(History history) { history_ = std::move(history); }

  /// Drops a save or a load that the job has left unfinished, and with it the folder's lock.
  void close();

 private:
  struct OpenedSave {
    std::string folder;
    std::uint64_t number;
    std::uint32_t keep;
    /// What an increment rests on.
    std::vector<SavedFile> base;
    std::vector<std::uint64_t> base_versions;
    std::shared_ptr<void> lock;
  };

  /// The checkpoint since which all shards have noted their changed rows.
  struct Base {
    std::uint64_t checksum = 0;
    /// Of its files, as they were when they were written or verified.
    std::vector<std::uint64_t> versions{};
  };

  FileSystem& files() const;
  Folder::Latest latest_in(const Folder& folder) const;
  /// The manifest of the checkpoint at `path`, if that is `base`, is unaltered, and can bear one
  /// more increment.
  std::optional<Manifest> manifest_to_rest_on(const std::string& path, const Base& base) const;
  void prune(const OpenedSave& save, const Manifest& newest) const;
  void finish_restoring();
  Reply on(const FindCheckpoint& request) const;
  Reply on(const CheckFolder& request) const;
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
  History history_;

  // On the first shard:
  std::optional<OpenedSave> opened_;
  std::optional<Base> base_;
  /// What base_ becomes if the checkpoint that is being verified is then restored.
  Base verified_;
};

}  // namespace gradsum::ps
