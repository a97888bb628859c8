#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ps/src/protocol/position.h"
#include "ps/src/shard/offers.h"
#include "ps/src/shard/readers.h"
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
  /// A pull is answered later if the storage has to fetch its rows, if it is `ahead`, or if it is
  /// large and there are threads to answer several at once. This answers one for each thread, of
  /// those whose rows have come, or with `wait` all. It returns whether there was any. No change to
  /// the tables overtakes a pull.
  bool finish_pulls(bool wait, Outbox& outbox);
  bool has_pulls() const { return !pulls_.empty() || !pulls_ahead_.empty(); }
  /// A reader is no worker, so it changes nothing, and is answered also after a failure.
  void ask(const std::shared_ptr<Respond>& reader, Query query, bool job_has_ended) {
    readers_.ask(reader, std::move(query), subject(job_has_ended));
  }
  /// See Archivist.
  void advance_save() { archivist_.advance_save(); }
  void finish_save() { archivist_.finish_save(); }
  void fail(const std::string& reason) { coordinator_.fail(reason); }
  const std::optional<std::string>& failure() const { return coordinator_.failure(); }
  /// Fails the shard if a read or write of a spill file has failed, and returns whether one has.
  bool check_disk();

  const ShardOptions& options() const { return options_; }
  const Coordinator& coordinator() const { return coordinator_; }
  const WorkerState& state_of(int worker) const { return coordinator_.members()[worker]; }
  bool finished() const { return coordinator_.finished(); }
  std::uint64_t steps_applied() const { return steps_.state().applied; }
  const History& history() const { return archivist_.history(); }
  bool restoring() const { return archivist_.restoring(); }
  Catalog& catalog() { return catalog_; }
  Meter& meter() { return meter_; }

 private:
  // These two copy it for a replica, and end it for the final save.
  friend class ShardImager;
  friend class ShardEnding;

  struct SlowPull {
    Envelope<Request> request;
    RecycledVector<RowStorage::Ticket> tickets;
  };

  /// The reply, unless it has to wait. Throws Error to refuse the request.
  std::optional<Reply> dispatch(Envelope<Request>& request);
  /// For a Pull or Pulls. Returns nothing if it has queued the request.
  std::optional<Reply> open(Envelope<Request>& request);
  Reply pull(const Request& request) const;
  void count_pull(Request& request, const Reply& reply);
  std::size_t threads() const { return options_.pool != nullptr ? options_.pool->size() : 1; }
  Reply archive(int worker, const CheckpointRequest& request);
  std::optional<Moment> moment() const;
  Readers::Subject subject(bool job_has_ended) const;
  /// Serves the readers and the periodic save that wait for a step.
  void note_progress();
  /// Answers what no worker keeps waiting any longer.
  void settle(Outbox& outbox);
  Reply answer(const Coordinator::Round& round);

  ShardOptions options_;
  Catalog catalog_{options_};
  Archivist archivist_{options_, catalog_};
  Readers readers_{options_, catalog_.budget()};
  Meter meter_{options_, catalog_};
  Coordinator coordinator_{options_.workers};
  Offers offers_{coordinator_};
  Steps steps_{options_, coordinator_, catalog_, archivist_, meter_};
  /// Those that a worker waits for, and those that are ahead.
  RecycledList<SlowPull> pulls_;
  RecycledList<SlowPull> pulls_ahead_;
  /// The final save has taken it over, on a thread that must not answer readers.
  bool is_ending_ = false;
};

}  // namespace gradsum::ps
