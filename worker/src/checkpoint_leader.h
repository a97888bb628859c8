#pragma once

#include <functional>
#include <string>

#include "core/src/fail.h"
#include "worker/src/collectives/group.h"

namespace gradsum::detail {

/// One shard's answer. Throws Error if it refused.
template <class Answer>
Answer answer_of(const ps::Call& call, int shard) {
  const auto* answer = std::get_if<Answer>(&call.replies[shard]);
  if (answer == nullptr) fail("server {} gave the wrong kind of answer", shard);
  return *answer;
}

template <class Answer>
Answer ask_first_shard(Job& job, const char* operation, ps::CheckpointRequest request) {
  const std::shared_ptr<const ps::Call> call =
      job.node().start(operation, {{.peer = 0, .body = std::move(request)}}, 0);
  job.complete(*call);
  return answer_of<Answer>(*call, 0);
}

/// The first member of a group, while it directs the shards in a save or a load. It meets the other
/// members after every slice, so that they too can wait for any time, yet with a deadline.
class Leader {
 public:
  /// Collective. Calls `direct` on the leader, again if a failover has spoilt it. If that throws
  /// Error, so do all members.
  static void run(const Group& group, const char* operation,
                  const std::function<void(Leader&)>& direct);

  template <class Answer>
  Answer ask(ps::CheckpointRequest request) {
    auto answer = ask_first_shard<Answer>(job_, operation_, std::move(request));
    meet(State::working);
    return answer;
  }
  /// Starts `first` on the first shard and `others` on the rest, and sees them through. Returns the
  /// first shard's last answer.
  ps::Progress drive(const ps::CheckpointRequest& first, const ps::CheckpointRequest& others);

 private:
  enum class State : std::int64_t { working, done, failed };

  Leader(Job& job, const char* operation) : job_(job), operation_(operation) {}
  void persist(const std::function<void(Leader&)>& direct);
  Group meet(State state, const std::string& note = "");

  Job& job_;
  const char* operation_;
};

}  // namespace gradsum::detail
