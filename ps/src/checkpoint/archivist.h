#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <utility>
#include "ps/src/checkpoint/publication.h"
#include "ps/src/protocol/reader_messages.h"
#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

class Loader;
class SaveTask;

/// A shard's side of the checkpoint messages.
class Archivist {
 public:
  /// A periodic save that waits for a worker's step.
  struct Armed {
    int worker = 0;
    WritePart request{};
  };

  /// Both outlive it.
  Archivist(const ShardOptions& options, Catalog& catalog);
  ~Archivist();

  /// If it throws while restoring(), the tables are spoilt. Otherwise they are as they were.
  Reply handle(int worker, const CheckpointRequest& request);
  bool restoring() const { return restoring_; }
  /// The checkpoint's step, once, after a restore has ended.
  std::optional<std::uint64_t> take_restored_step();
  /// The catalog is about to change: drops a save that is not in the background. Throws Error
  /// during a restore.
  void interrupt();
  /// The same, before a change to the tables' contents.
  void note_change();
  /// The same, for a change that no increment can express.
  void note_redefinition();
  void note(const SaveBegun& news);
  void note(const Saved& news);

  const std::optional<Armed>& armed() const { return armed_; }
  /// Its step has been applied. There is no moment in the middle of an assign.
  void start_armed(const std::optional<Moment>& moment);
  /// Does the next slice of a save that has no thread.
  void advance_save();
  /// The job has ended. This drops what it has left unfinished, but for a save in the background.
  void close();
  /// The same, and it waits for that save.
  void finish_save();

  const History& history() const { return history_; }
  /// For a replica that is catching up.
  void set_history(History history) { history_ = std::move(history); }

 private:
  FileSystem& files() const;
  void start(const WritePart& request, Manifest receipt, std::uint64_t step);
  /// Takes the outcome of the latest save, if that is over, and says how it stands.
  SaveState review_save();
  /// Unless the latest save is over.
  void stop_save(const std::string& reason, bool lost = false);
  /// Another save is the latest from now on.
  void turn_to(std::uint64_t id, bool periodic);
  void finish_restoring();
  Reply on(const FindCheckpoint& request) const;
  Reply on(const CheckFolder& request) const;
  Reply on(const OpenSave& request);
  Reply on(const WritePart& request);
  Reply on(const FollowSave& request);
  Reply on(const AbandonSave& request);
  Reply on(const VerifyPart& request);
  Reply on(const RestorePart& request);
  Reply on(const NextSlice& request);

  const ShardOptions& options_;
  Catalog& catalog_;
  History history_;
  std::unique_ptr<Loader> loader_;
  bool restoring_ = false;
  std::optional<std::uint64_t> restored_step_;

  // On the first shard:
  std::uint64_t saves_opened_ = 0;
  std::optional<Publication> publication_;
  std::optional<Publication::Base> base_;
  /// What base_ becomes if the checkpoint that is being verified is then restored.
  Publication::Base verified_;
  /// Whether there has been a redefinition since the latest save was opened.
  bool redefined_ = false;

  // The latest save is armed, or has a task, or is over and has its outcome.
  std::uint64_t save_id_ = 0;
  std::optional<Armed> armed_;
  std::unique_ptr<SaveTask> task_;
  SaveState outcome_;
  bool is_periodic_ = false;
  /// The id and outcome of the last before it that was not periodic. A worker may still ask.
  std::pair<std::uint64_t, SaveState> asked_for_;
};

}  // namespace gradsum::ps
