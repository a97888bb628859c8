#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/safetensors.h"
#include "ps/src/storage/stash.h"
#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

/// Writes a shard's file and its receipt into a draft, with the catalog as it is at the start. In
/// the background, another thread may make the calls while the catalog changes. Otherwise it must
/// not change.
class Saver {
 public:
  /// `receipt` has the checkpoint's number, and whatever else this shard has to say in its
  /// manifest.
  Saver(const ShardOptions& options, Catalog& catalog, const WritePart& request, std::string draft,
        Manifest receipt);

  /// Writes and syncs about `bytes`, and returns whether that was all.
  bool advance(std::size_t bytes);
  const Extent& extent() const { return work_.extent(); }
  /// When all is written.
  void leave_receipt();
  /// Lets go of the file and of all old rows.
  void stop();

 private:
  void add_table(const Catalog::Entry& entry, std::vector<TensorSource>& tensors);
  /// Copies what has no snapshot that outlasts a change.
  void copy_to_stash(std::span<TensorSource> tensors);

  Catalog& catalog_;
  SavePlan plan_;
  FileSystem& files_;
  std::string draft_;
  Manifest receipt_;
  /// Only in the background.
  std::optional<Stash> stash_;
  std::vector<std::unique_ptr<Snapshot>> snapshots_;
  std::optional<TensorWriter> writer_;
  Work work_;
};

}  // namespace gradsum::ps
