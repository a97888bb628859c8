#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/protocol/checkpoint_messages.h"
#include "ps/src/tables/shard_options.h"

namespace gradsum::ps {

/// The first shard's part in one save: it holds the folder's lock, chooses what the save rests on,
/// and turns the draft into a checkpoint. Calls throw Error for trouble with the disk.
class Publication {
 public:
  /// The checkpoint since which all shards have noted their changed rows.
  struct Base {
    std::uint64_t checksum = 0;
    /// Of its files, as they were when they were written or verified.
    std::vector<std::uint64_t> versions{};
    /// If it is periodic. A load of the folder may pass over it.
    std::optional<std::uint64_t> number{};
  };
  static Base base_of(FileSystem& files, const std::string& path, const Manifest& manifest);

  /// `options` outlives it.
  Publication(const ShardOptions& options, OpenSave request, std::shared_ptr<void> lock,
              const std::optional<Base>& base, const History& history, std::uint64_t id);

  const SavePlan& plan() const { return plan_; }
  /// When the tables are as they will be saved. A periodic save takes its `step` from here.
  void fix(const History& history, std::uint64_t step);
  bool has_all_receipts() const;
  /// The size of all that the shards have written so far.
  std::uint64_t draft_bytes() const;
  /// Returns a warning, or nothing. This and abandon() release the lock.
  std::string publish();
  /// It throws nothing, since the next save clears up too.
  void abandon();
  /// Once it is published.
  const std::optional<Base>& result() const { return result_; }

 private:
  /// Makes it an increment, if the folder's checkpoint is `base` and is unaltered.
  void rest_on(const Base& base, const History& history);
  void prune(const Manifest& newest) const;

  const ShardOptions& options_;
  FileSystem& files_;
  OpenSave request_;
  Folder folder_;
  std::shared_ptr<void> lock_;
  SavePlan plan_;
  /// All but what the receipts say. Its files are those that it rests on, and have these versions.
  Manifest own_;
  std::vector<std::uint64_t> versions_;
  std::optional<Base> result_;
};

}  // namespace gradsum::ps
