#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/protocol/message.h"
#include "ps/src/server/catalog.h"

namespace gradsum::ps {

/// One server's logic, with no I/O: requests go in and replies come out. For one thread at a time.
///
/// A Declare, Step or Meet is held until every worker that has not left has sent one. Then they are
/// settled together in rank order, so arrival order changes nothing. A worker waits for that
/// answer, which gives sync its meaning with no further rule: a pull can be served at once, because
/// the sender's last step is applied and its next is not. It also bounds what the shard holds to
/// one request for each worker.
class Shard {
 public:
  using Outbox = std::vector<Envelope<Reply>>;

  explicit Shard(ShardOptions options);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  /// A request that makes no sense is refused and changes nothing.
  void handle(Envelope<Request> request, Outbox& outbox);
  /// Fails the job, and tells the workers why, unless it has failed already.
  void abort(const std::string& reason, Outbox& outbox);

  /// Saves this shard's part of a checkpoint in `folder` with no worker's help, for a server that
  /// is stopping. The shard that finds all parts of that `job` and step there publishes them.
  /// Returns a sentence for the log, or throws Error.
  std::string save_alone(const std::string& folder, std::uint64_t job);

  std::uint64_t steps_applied() const { return steps_applied_; }
  /// Whether all workers have left.
  bool finished() const { return present_ == 0; }
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  struct Member {
    bool left = false;
    std::optional<Envelope<Request>> held;
    /// What it left with, until the next step.
    Step last;
  };

  /// The reply, unless it has to wait.
  std::optional<Reply> accept(Envelope<Request>& request);
  Waiting missing() const;
  void settle(Outbox& outbox);
  Reply agree(const std::vector<Envelope<Request>>& requests);
  /// Applies the held steps and what workers have left with. Trouble fails the job.
  void apply_step(const std::vector<Envelope<Request>>& requests, Outbox& outbox);

  ShardOptions options_;
  Catalog catalog_;
  std::vector<Member> members_;
  int present_;
  int holding_ = 0;
  std::uint64_t steps_applied_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace gradsum::ps
