#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/protocol/position.h"

namespace gradsum::ps {

/// The folder in which a job's servers put its final checkpoint together, as one replica sees it.
/// No worker is left to lead them, and the folder is all that they are sure to share.
///
/// Each replica posts its position there, and later its part: a subfolder with its file and its
/// receipt. A part is named by a key for the state that it holds. Both appear by a rename, so they
/// are whole when they are seen. Every call throws Error for trouble with the disk.
class FinalDraft {
 public:
  /// `files` outlives it.
  FinalDraft(FileSystem& files, const std::string& folder, std::uint64_t run, int shard,
             int replica);

  const std::string& path() const { return path_; }

  void post(const Position& own);
  /// Reads what is new in the folder, and returns whether there was anything.
  bool look();
  /// Whether its own position was there at the last look.
  bool has_own_position() const;
  /// Whether some part that is being written has grown since the last call.
  bool has_grown();
  /// All that it has seen, its own included.
  const std::vector<Position>& positions() const { return positions_; }

  /// Has `write` fill an empty folder, which then becomes this replica's part for `key`.
  void add_part(std::uint64_t key, const std::function<void(const std::string& folder)>& write);
  /// The folder of some replica's part for `shard` and `key`, as of the last look.
  std::optional<std::string> part(int shard, std::uint64_t key) const;

  /// Makes the folder's next checkpoint from `parts`, one for each shard, and removes the draft.
  /// `manifest` describes them. The caller holds the draft's lock.
  void publish(const std::vector<std::string>& parts, Manifest manifest);
  /// This replica needs the draft no longer. The last to say so removes it.
  void leave();
  /// Removes it if it can. What stays behind is only litter.
  void discard();

 private:
  FileSystem& files_;
  Folder folder_;
  std::string path_;
  /// "shard-3-replica-0", which starts the names of what this replica writes.
  std::string own_;
  std::vector<std::string> names_;
  std::vector<Position> positions_;
  /// The names of the replicas in positions_.
  std::set<std::string> known_;
  std::uint64_t open_bytes_ = 0;
};

}  // namespace gradsum::ps
