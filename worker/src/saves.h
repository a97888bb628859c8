#pragma once

#include <gradsum/worker/checkpoint.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "worker/src/pending_save.h"

namespace gradsum::detail {

/// A worker's part in its job's saves: those that the program asks for, and the periodic ones that
/// the servers do. One is under way at a time.
class Saves {
 public:
  explicit Saves(Job& job) : job_(job) {}

  /// Worker::save, or in the `background` save_async.
  std::shared_ptr<PendingSave> save(const std::string& folder, const SaveOptions& options,
                                    bool background);
  /// Waits for the save that is under way, and keeps its failure for later.
  void finish();
  /// Collective. The same, also for a periodic one that another worker has begun.
  void finish_together();
  /// The failure of a save in the background that nobody has been told of, once.
  std::optional<Error> take_failure(const char* operation);
  /// Throws that, if a load of `path` would otherwise take an earlier checkpoint in its place.
  void require_no_failure_in(const std::string& path);

  /// For the error that tells of lost rows.
  void note_checkpoint(std::uint64_t step, const std::string& folder) const;

  /// The program keeps `what` beside its checkpoints, so periodic ones lack it.
  void note_kept_apart(std::string what) { kept_apart_ = std::move(what); }
  /// From the servers. The shortest holds.
  void set_interval(std::chrono::milliseconds interval);
  /// Comes just before a step is sent. If a periodic save is due, the shards begin it after that
  /// step.
  void before_step();

 private:
  void begin_periodic();
  void report_periodic();

  Job& job_;
  std::shared_ptr<PendingSave> latest_;
  std::optional<PendingSave> periodic_;
  std::optional<ps::Clock::duration> interval_;
  ps::Clock::time_point due_;
  ps::Clock::time_point periodic_begun_;
  std::string kept_apart_;
};

}  // namespace gradsum::detail
