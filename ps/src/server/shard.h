#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/checkpoint/archivist.h"
#include "ps/src/protocol/image.h"
#include "ps/src/server/catalog.h"
#include "ps/src/server/mailbox.h"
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
///
/// Checkpoints aside, the same requests in the same order give the same replies and the same
/// tables, which is what replication rests on.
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

  int number() const { return options_.shard; }
  /// Whether all workers have left.
  bool finished() const { return present_ == 0; }
  const std::optional<std::string>& failure() const { return failure_; }
  const Standing& standing(int worker) const { return members_[worker]; }
  /// The lowest worker that has not left or been expelled, or -1.
  int leader() const;
  bool restoring() const { return archivist_.restoring(); }
  /// How many loads have replaced its tables.
  std::uint64_t loads() const { return loads_; }

  /// A new shard that takes these in order is this one with empty tables. Slices fill them.
  std::vector<Image> describe() const;
  /// Throws Error if it makes no sense.
  void take(Image image);
  Catalog& catalog() { return catalog_; }

 private:
  using Requests = std::vector<Envelope<Request>>;

  struct Member : Standing {
    /// Steps, or one other request.
    std::deque<Envelope<Request>> held{};
  };

  Member& member(int worker);
  /// The reply, unless it has to wait.
  std::optional<Reply> accept(Envelope<Request>& request, Outbox& outbox);
  /// The reply, if the request is one of those that involve no other worker.
  std::optional<Reply> serve(Envelope<Request>& request, Outbox& outbox);
  Reply archive(const CheckpointRequest& request, Outbox& outbox);
  Waiting missing() const;

  /// Throws Error unless `worker` may send this now. `step` is null for a Declare or Meet.
  void check_turn(int worker, const Step* step, bool leaving) const;
  /// For a Step or a Leave.
  std::optional<Reply> take_step(Envelope<Request>& request, Outbox& outbox);
  void hold(Envelope<Request>& request);
  std::optional<Reply> commit(int worker, std::uint64_t call, Outbox& outbox);
  void dismiss(const Dismiss& request, Outbox& outbox);
  void release_dismissed();
  void part_with(int worker);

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
  Mailbox mailbox_;
  std::vector<Member> members_;
  int present_;
  /// How many took part in the latest step. A flush's mean divides by it.
  int contributors_;
  /// How many members have something held.
  int holding_ = 0;
  /// Whose request is being handled.
  int latest_ = 0;
  /// That of the first step, and whose that was.
  std::optional<Consistency> consistency_;
  int first_to_step_ = 0;
  /// Under async, those of the worker that is furthest.
  std::uint64_t steps_applied_ = 0;
  std::uint64_t loads_ = 0;
  /// Whether a step stopped halfway.
  bool torn_ = false;
  std::optional<std::string> failure_;
};

}  // namespace gradsum::ps
