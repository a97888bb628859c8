#pragma once

#include <functional>
#include <string>

#include "worker/src/collectives/group.h"

namespace gradsum::detail {

/// The first member of a group, while it directs the shards in a save or a load. It meets the other
/// members after every slice, so that they too can wait for any time, yet with a deadline.
class Leader {
 public:
  /// Collective. Calls `direct` on the leader, again if a failover has spoilt it. If that throws
  /// Error, so do all members. All get what it has announced.
  static std::string run(const Group& group, const char* operation,
                         const std::function<void(Leader&)>& direct);

  template <class Answer>
  Answer ask(ps::CheckpointRequest request) {
    auto answer = job_.ask_one<Answer>(operation_, 0, std::move(request));
    reassure();
    return answer;
  }
  /// Starts a pass of a load on all shards, and sees it through. Returns the first shard's last
  /// answer.
  ps::Progress drive(const ps::CheckpointRequest& request, const char* activity);
  void reassure() { meet(State::working); }
  void announce(std::string result) { result_ = std::move(result); }

 private:
  enum class State : std::int64_t { working, done, failed };

  Leader(Job& job, const char* operation) : job_(job), operation_(operation) {}
  void persist(const std::function<void(Leader&)>& direct);
  Group meet(State state, const std::string& note = "");

  Job& job_;
  const char* operation_;
  std::string result_;
};

}  // namespace gradsum::detail
