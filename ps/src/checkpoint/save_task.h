#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "ps/src/checkpoint/publication.h"
#include "ps/src/checkpoint/saver.h"

namespace gradsum::ps {

/// One shard's work on one save, in slices: it writes the shard's file, verifies its share of the
/// doubted files, and leaves its receipt. The first shard then publishes, once all receipts are
/// there. In the background a thread of its own does all that, and needs no worker.
///
/// Its calls are for the shard's thread.
class SaveTask {
 public:
  /// All outlive it. Only the first shard has a `publication`. Throws Error.
  SaveTask(const ShardOptions& options, Catalog& catalog, const WritePart& request,
           Manifest receipt, Publication* publication);

  bool in_background() const { return background_; }
  SaveState state() const;
  /// Does the next slice, unless a thread does them.
  SaveState follow(bool others_done);
  /// Stops it, unless it is done.
  void abandon(const std::string& reason, bool lost);
  /// The job has ended. It waits for the other shards only while their files grow.
  void finish();

 private:
  bool is_over() const;
  /// Returns false if it has to wait for the other shards.
  bool advance();
  bool advance_stage();
  void fail(const SaveState& failed);

  const ShardOptions& options_;
  bool background_;
  Publication* publication_;
  Saver saver_;
  Manifest base_;
  Work verifying_;
  bool written_ = false;
  bool verified_ = false;
  bool has_receipt_ = false;
  std::atomic<bool> others_done_;
  mutable std::mutex mutex_;
  SaveState state_;
  /// Last, since it uses the rest.
  std::jthread thread_;
};

}  // namespace gradsum::ps
