#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ps/src/protocol/image.h"

namespace gradsum::ps {

/// Who is in the job, which of their requests wait for the other workers, and whether it has
/// failed.
///
/// Each worker's waiting requests form a queue. When every worker that has not left has one, the
/// first of each make a round, in rank order, so the order of arrival changes nothing.
class Coordinator {
 public:
  using Round = RecycledVector<Envelope<Request>>;

  struct Member : WorkerState {
    /// Steps, and after them at most one other request.
    RecycledDeque<Envelope<Request>> held{};
    /// All that it has sent to this replica, heartbeats included.
    std::uint64_t messages = 0;
  };

  explicit Coordinator(int workers)
      : members_(static_cast<std::size_t>(workers)), present_(workers) {}

  std::span<Member> members() { return members_; }
  std::span<const Member> members() const { return members_; }
  /// Throws Error if the job has no such worker.
  Member& member(int worker);
  /// Whether all workers have left.
  bool finished() const { return present_ == 0; }
  /// Whether no worker has left, and none has a request waiting.
  bool is_idle() const { return holding_ == 0 && present_ == std::ssize(members_); }
  /// The lowest worker that has not left or been expelled, or -1.
  int leader() const;
  void note_left(int worker);

  /// Throws Error unless all that `worker` has waiting is up to so many steps.
  void require_turn(int worker, std::size_t steps_max) const;
  void hold(Envelope<Request> request);
  /// Forgets what a dropped worker has waiting, but for its steps.
  void drop_meeting(int worker);
  /// The next round, if it is complete. If its requests are of different kinds, the job fails.
  Round take_round();
  /// Throws Error, showing both, if two of a round's Declares or Meets differ.
  static void require_agreement(const Round& round);
  /// The answer to a round of Meets.
  Met met(const Round& round) const;

  /// The answer to a Probe.
  Waiting missing() const;
  /// The same, if it is these workers that are awaited.
  Waiting waiting_for(std::vector<std::int32_t> workers) const;

  /// The first reason stays.
  void fail(const std::string& reason) { failure_ = failure_.value_or(reason); }
  const std::optional<std::string>& failure() const { return failure_; }
  std::optional<std::string> take_failure() { return std::exchange(failure_, std::nullopt); }

 private:
  std::vector<Member> members_;
  int present_;
  /// How many members have something held.
  int holding_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace gradsum::ps
