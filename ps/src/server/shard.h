#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/archivist.h"
#include "ps/src/protocol/message.h"
#include "ps/src/server/catalog.h"
#include "ps/src/server/meter.h"

namespace gradsum::ps {

/// One server's logic, with no I/O but through its options' files: requests go in and replies come
/// out. For one thread at a time.
///
/// A Declare, Step or Meet is held until every worker that has not left has sent one. Then they are
/// settled together in rank order, so arrival order changes nothing. A worker waits for that
/// answer, which gives sync its meaning with no further rule: a pull can be served at once, because
/// the sender's last step is applied and its next is not. Under stale:N the worker waits for the
/// answer of N steps before, so the shard holds up to N + 1 steps of each. Under async it holds
/// none.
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

  /// Whether all workers have left.
  bool finished() const { return present_ == 0; }
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  using Requests = std::vector<Envelope<Request>>;

  struct Member {
    bool left = false;
    /// How many it has sent.
    std::uint64_t steps = 0;
    /// Steps, or one other request.
    std::deque<Envelope<Request>> held{};
    /// What it left with, until the next step.
    Step last{};
  };

  /// The reply, unless it has to wait.
  std::optional<Reply> accept(Envelope<Request>& request, Outbox& outbox);
  void admit(const Step& step, int worker);
  Reply archive(const CheckpointRequest& request, Outbox& outbox);
  Waiting missing() const;
  void settle(Outbox& outbox);
  Reply agree(const Requests& requests);
  /// Applies the held steps and what workers have left with.
  void apply_together(const Requests& requests, Outbox& outbox);
  /// Trouble fails the job.
  void apply(std::span<const Step* const> steps, int workers, std::uint64_t clock, Outbox& outbox);

  ShardOptions options_;
  Catalog catalog_;
  Archivist archivist_;
  Meter meter_;
  int latest_ = 0;
  std::vector<Member> members_;
  int present_;
  /// How many members have something held.
  int holding_ = 0;
  /// That of the first step, and whose that was.
  std::optional<Consistency> consistency_;
  int first_to_step_ = 0;
  /// Under async, those of the worker that is furthest.
  std::uint64_t steps_applied_ = 0;
  /// Whether a step stopped halfway.
  bool torn_ = false;
  std::optional<std::string> failure_;
};

}  // namespace gradsum::ps
