#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace gradsum {

namespace detail {
class PendingSave;
}

struct SaveOptions {
  /// Write only the rows changed since this job last saved to or loaded from the folder; now and
  /// then also those of its latest increments, so that a load stays quick. Where that checkpoint
  /// has been altered or is not the one that a load would take, all are written.
  bool incremental = false;
  /// How many checkpoints of this job, and of the runs that it has resumed, the folder keeps, this
  /// one included. Other jobs' all stay.
  int keep = 2;
  /// Up to 16 MiB of UTF-8 text of the caller's, such as the position in the data. The lowest
  /// rank's is saved.
  std::string metadata{};
};

/// A save that the servers are writing. It is used by its worker's thread, and is not collective.
class Saving {
 public:
  /// Made by Worker::save_async.
  explicit Saving(std::shared_ptr<detail::PendingSave> save);

  /// The step that it saves.
  std::int64_t step() const;
  /// Whether get() would end at once.
  bool done() const;
  /// Waits until the checkpoint is on the disk, and throws what Worker::save would have.
  void get() const;

 private:
  std::shared_ptr<detail::PendingSave> save_;
};

struct LoadOptions {
  /// Tables and parameters keep the optimizers that they are declared with, of whatever kind, and
  /// take only the values. State and counts of updates start afresh. All must be declared first.
  bool fresh_optimizers = false;
};

struct Checkpoint {
  /// Worker::steps() when it was saved.
  std::int64_t step = 0;
  std::string metadata{};
  /// Its own folder, as the servers see it.
  std::string path{};
  /// Empty if it is whole. One that servers saved by themselves says here what only the workers
  /// held, such as `the metadata`, and loads only by its own path.
  std::string lacks{};
  /// The ids of the run that saved it, and of those that it resumed with no step since. The last
  /// has trained its step.
  std::vector<std::uint64_t> runs{};
};

}  // namespace gradsum
