#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ps/src/protocol/position.h"
#include "ps/src/shard/steps.h"

namespace gradsum::ps {

/// One part of a job's tables, with no I/O but through its options' files: requests go in and
/// replies come out. It hands each request to the Catalog of tables, the Steps, the Coordinator of
/// workers or the Archivist of checkpoints. For one thread at a time.
///
/// Checkpoints aside, the same requests in the same order give the same replies and the same
/// tables, which is what replication rests on.
class Shard {
 public:
  using Outbox = std::vector<Envelope<Reply>>;

  explicit Shard(ShardOptions options) : options_(std::move(options)) {}
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  /// A request that makes no sense is refused and changes nothing. Once the shard has a failure(),
  /// it answers nothing.
  void handle(Envelope<Request> request, Outbox& outbox);
  /// A pull whose rows the storage had to fetch is answered later: by this, if they have come, or
  /// with `wait` in any case. No change to the tables overtakes it.
  void finish_pulls(bool wait, Outbox& outbox);
  void fail(const std::string& reason) { coordinator_.fail(reason); }
  const std::optional<std::string>& failure() const { return coordinator_.failure(); }

  const ShardOptions& options() const { return options_; }
  const Coordinator& coordinator() const { return coordinator_; }
  const WorkerState& state_of(int worker) const { return coordinator_.members()[worker]; }
  bool finished() const { return coordinator_.finished(); }
  std::uint64_t steps_applied() const { return steps_.state().applied; }
  const History& history() const { return archivist_.history(); }
  bool restoring() const { return archivist_.restoring(); }
  Catalog& catalog() { return catalog_; }

 private:
  // These two copy it for a replica, and end it for the final save.
  friend class ShardImager;
  friend class ShardEnding;

  struct SlowPull {
    Envelope<Request> request;
    std::vector<RowStorage::Ticket> tickets;
  };

  /// The reply, unless it has to wait. Throws Error to refuse the request.
  std::optional<Reply> dispatch(Envelope<Request>& request);
  /// Queues the request if the rows of some of its `pulls` are not at hand.
  bool postpone(Envelope<Request>& request, std::span<const Pull> pulls);
  Reply pull(const Request& request);
  Reply archive(const CheckpointRequest& request);
  /// Answers what no worker keeps waiting any longer.
  void settle(Outbox& outbox);
  Reply answer(const Coordinator::Round& round);

  ShardOptions options_;
  Catalog catalog_{options_};
  Archivist archivist_{options_, catalog_};
  Meter meter_{options_, catalog_};
  Coordinator coordinator_{options_.workers};
  Steps steps_{options_, coordinator_, catalog_, archivist_, meter_};
  std::list<SlowPull> slow_pulls_;
};

}  // namespace gradsum::ps
