#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "ps/src/checkpoint/final_draft.h"
#include "ps/src/shard/shard.h"

namespace gradsum::ps {

/// One replica's part in saving a job that has ended, with no worker's help.
///
/// The replicas post their positions. When every shard is spoken for, each moves to the furthest
/// that any has reached, which all can, because a step is staged everywhere before it is committed
/// anywhere. Then the primaries write their parts, and whoever finds them all publishes them. A
/// backup stands in for a primary that does not come, or stops halfway.
class FinalSave {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Options {
    std::string folder = ".";
    bool backup = false;
    /// How long it waits for the other shards while nothing happens in the draft.
    std::chrono::nanoseconds idle_max{};
  };

  struct Outcome {
    /// From the best to the worst.
    enum class State : std::uint8_t {
      /// The job has changed nothing since it began, loaded or saved.
      needless,
      whole,
      /// The checkpoint lacks what only the workers held.
      partial,
      /// This replica's rows are in the draft, and some other shard's are not.
      stranded,
      /// Its spill files could not be read at a second try, so its rows are given up.
      unreadable,
      /// The disk has failed it, so its rows are nowhere but in memory.
      unwritten,
    };

    State state = State::needless;
    /// For the log.
    std::string sentence{};
  };

  /// `shard` outlives it, and gets no more requests.
  FinalSave(Shard& shard, Options options);

  /// Does what can be done now, and returns nothing while it has to wait. Throws Error if the disk
  /// fails it. After that, or `stranded`, it may be called again for another try.
  std::optional<Outcome> advance(Time now);
  Shard& shard() { return shard_; }

 private:
  /// What the positions add up to.
  struct Target {
    /// The furthest of each count.
    Position position;
    /// Those for which no replica that can get there has come.
    std::vector<int> missing_shards;
    /// Some worker that is still in the job has sent only a part of an assign.
    bool torn_assign = false;
  };

  std::optional<Outcome> step(Time now);
  /// Reads the run's latest checkpoint in the folder, if its numbers have changed or `anyway`.
  void find_checkpoint(bool anyway);
  /// The outcome, if the folder already has all that there is at `revision`.
  std::optional<Outcome> covered(std::uint64_t revision) const;
  Target find_target(bool with_backups) const;
  std::set<std::string> lacks(const Target& target) const;
  /// Whether this shard's primary has come, and can get to `target`.
  bool has_primary(const Position& target) const;
  /// Publishes the parts for `key`, if they are all there and no other replica does so.
  void publish(std::uint64_t key, std::uint64_t revision, Time now);
  Outcome give_up(const Target& target, std::uint64_t key) const;

  Shard& shard_;
  Options options_;
  FileSystem& files_;
  Folder folder_;
  FinalDraft draft_;
  std::optional<Position> own_;
  bool posted_ = false;
  Time begun_;
  /// When the draft last changed, and when the sizes of its files were last looked at.
  Time progressed_;
  Time measured_;
  /// The run's latest checkpoint, and the folder's numbers when that was looked for.
  std::optional<Manifest> checkpoint_;
  std::vector<std::uint64_t> numbers_;
  /// The key of the state that the shard has been brought to.
  std::optional<std::uint64_t> reached_;
};

/// The latest checkpoint of `run` in the folder at `path`, whole or not, but no periodic one.
std::optional<Manifest> latest_of_run(FileSystem& files, const std::string& path,
                                      std::uint64_t run);

}  // namespace gradsum::ps
