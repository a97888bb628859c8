#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <optional>
#include <string>

#include "examples/train/saved_job.h"

namespace gradsum::train {

/// A job's checkpoints. The folder has the latest state, and at the end the model that is kept.
/// Its subfolder `best` has the end of the best epoch so far. That is saved first, and is a whole
/// state too: after a kill between the two saves the job goes on from it, so `best` never holds an
/// epoch that the job does not know of. The folder may be on the servers alone.
class Checkpoints {
 public:
  Checkpoints(Worker& worker, const std::string& folder, std::int64_t interval_steps);

  /// The state to go on from, if there is any.
  std::optional<SavedJob> find();

  // The rest is collective.

  /// Loads the tables of what find() found. Without that it saves, so that a folder which cannot be
  /// written costs no training.
  void begin(const SavedJob& job);
  /// Whether the interval ends with the step just made.
  bool due() const { return worker_.steps() % interval_steps_ == 0; }
  /// Within an epoch or after one, but for the last. Training goes on while it is written.
  void save(const SavedJob& job);
  void save_best(const SavedJob& job);
  /// Puts the best epoch's model in the tables.
  void load_best(const History& history);
  /// Leaves that model in the folder.
  void finish(const SavedJob& job);

 private:
  std::string metadata(const SavedJob& job) const;

  Worker& worker_;
  std::string folder_;
  std::string best_folder_;
  std::int64_t interval_steps_;
  std::optional<std::string> found_in_;
};

}  // namespace gradsum::train
