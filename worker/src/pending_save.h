#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/src/job.h"

namespace gradsum::detail {

/// A save that the shards have been given, as one worker sees it. Any worker may follow it, since
/// the shards keep its outcome until the next begins.
class PendingSave {
 public:
  struct Facts {
    std::uint64_t id = 0;
    std::uint64_t step = 0;
    /// As the user has named it, and as the servers see it.
    std::string folder{};
    std::string path{};
    bool has_metadata = false;
    bool periodic = false;
    /// Whether this worker is the one that prints its progress and warnings.
    bool leads = false;
  };

  PendingSave(std::weak_ptr<Job> job, Facts facts)
      : job_(std::move(job)), facts_(std::move(facts)) {}

  const Facts& facts() const { return facts_; }
  /// For the leader: sends each shard its WritePart. Only the first gets what the workers hold.
  void start(Job& job, const ps::WritePart& request);
  /// Asks the shards once, and returns whether it is over.
  bool poll(Job& job);
  /// Polls until then, and calls `between`, or else pauses.
  void wait(Job& job, const std::function<void()>& between = nullptr);
  void conclude(ps::SaveState outcome) { outcome_ = std::move(outcome); }

  bool is_over() const { return outcome_.has_value(); }
  /// Null unless it has failed.
  const ps::SaveState* failure() const {
    return outcome_ && outcome_->failure ? &*outcome_ : nullptr;
  }
  /// Whether this worker has thrown that.
  bool is_reported() const { return reported_; }
  void note_reported() { reported_ = true; }
  /// Throws Error if the job has ended.
  std::shared_ptr<Job> job() const;

 private:
  void take(Job& job, const ps::Call& call);
  /// Stops it on all shards, unless the first has published it.
  void abandon(Job& job, ps::SaveState failed);
  void succeed(Job& job, const ps::SaveState& first);

  std::weak_ptr<Job> job_;
  Facts facts_;
  bool background_ = true;
  bool others_done_ = false;
  std::vector<ps::Extent> extents_;
  std::optional<ps::SaveState> outcome_;
  bool reported_ = false;
};

}  // namespace gradsum::detail
