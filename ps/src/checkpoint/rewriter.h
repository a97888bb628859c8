#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/part.h"

namespace gradsum::ps {

/// Changes the checkpoints of a folder in place, so that each loads at every moment: new files go
/// beside the old ones, a manifest is replaced by a rename, and then the files go that none lists.
/// It holds the folder's lock. Every call throws Error for trouble with the disk.
class Rewriter {
 public:
  struct Entry {
    std::string path;
    Manifest manifest;
  };
  /// Marks the ids of a file that are to be written.
  using Choose =
      std::function<std::vector<bool>(const TableOptions& table, const SavedRows& saved)>;

  /// `folder` holds checkpoints, or is one that no other can rest on. `files` outlives it.
  Rewriter(FileSystem& files, const std::string& folder);

  /// The latest first, as they were before any edit.
  const std::vector<Entry>& checkpoints() const { return checkpoints_; }
  /// What is left of drafts, after those have gone that a save would clear.
  std::vector<std::string> clear_drafts() const;

  /// Writes a file in place of `model`, which `entry` lists, with the parameters of that one and
  /// the chosen rows and counts of `sources`. `choose` gets those in order, for each table's rows
  /// and then for its counts.
  SavedFile write(const Entry& entry, const SavedFile& model, std::span<const SavedFile> sources,
                  const Choose& choose) const;
  void replace_manifest(const Entry& entry) const;
  /// Calls `change`, which makes the two calls above. Then it removes the shards' files that no
  /// manifest lists, also if that has thrown, so that a full disk gets its room back.
  void edit(const std::function<void()>& change) const;

 private:
  void remove_unlisted() const;
  /// The folder that has the file.
  static std::string home_of(const Entry& entry, const SavedFile& file);
  void carry_over_lacks();

  FileSystem& files_;
  Folder folder_;
  std::shared_ptr<void> lock_;
  std::vector<Entry> checkpoints_;
};

}  // namespace gradsum::ps
