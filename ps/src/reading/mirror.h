#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/manifest.h"
#include "ps/src/shard/readers.h"

namespace gradsum::ps {

/// A checkpoint's values in memory, as one shard, for readers. It needs the files no longer, so
/// nothing that happens to them can spoil it. One thread may move it on while another asks.
class Mirror {
 public:
  /// The `run` that readers see, which no job has.
  static constexpr std::uint64_t run = UINT64_MAX;

  explicit Mirror(ShardOptions options) : options_(std::move(options)) {}

  /// Null before the first. For the thread that moves it on.
  const Manifest* manifest() const { return catalog_ ? &manifest_ : nullptr; }
  /// Verifies and reads what it lacks of the checkpoint at `path`, and then switches at once.
  /// Returns the size of those files. If it throws Error, nothing has changed.
  std::uint64_t move_to(const std::string& path, const Manifest& manifest);
  /// False if it has no checkpoint yet.
  bool ask(const std::shared_ptr<Respond>& reader, Query query);

 private:
  /// How many of the first files of `next` it has in effect, so that the others are enough.
  std::size_t files_in_common(const Manifest& next) const;
  void require_room(const Manifest& next, std::size_t bytes) const;
  Description describe() const;

  ShardOptions options_;
  std::mutex mutex_;
  std::string path_;
  Manifest manifest_;
  std::unique_ptr<Catalog> catalog_;
  /// Its own, so that a scan can outlast a catalog.
  MemoryBudget scans_budget_{options_.memory_bytes_max};
  Readers readers_{options_, scans_budget_};
};

}  // namespace gradsum::ps
