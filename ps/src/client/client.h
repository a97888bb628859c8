#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ps/src/protocol/message.h"

namespace gradsum::ps {

/// Requests to some shards that are awaited together.
struct Call {
  bool done() const { return unanswered.empty(); }

  /// For messages. A literal.
  const char* operation = "";
  std::uint64_t number = 0;
  /// What it counts against the queue's limit.
  std::size_t bytes = 0;
  std::vector<int> unanswered{};
  /// By shard.
  std::vector<Reply> replies{};
};

struct ClientOptions {
  /// What messages call each shard.
  std::vector<std::string> shard_names{};
  std::chrono::milliseconds timeout{};
  std::size_t queue_bytes_max = 0;
};

/// A worker's side of the protocol, with no I/O and no clock: calls, replies and the time waited go
/// in, and requests come out. For one thread at a time.
class Client {
 public:
  using Outbox = std::vector<Envelope<Request>>;

  explicit Client(ClientOptions options);

  std::chrono::milliseconds timeout() const { return options_.timeout; }
  int shards() const { return static_cast<int>(options_.shard_names.size()); }

  /// The call to wait for before one of `bytes` may start, or null if there is room.
  std::shared_ptr<const Call> blocker(std::size_t bytes) const;
  /// `requests` name distinct shards. `bytes` is their size plus that of their replies.
  std::shared_ptr<const Call> start(const char* operation, Outbox requests, std::size_t bytes,
                                    Outbox& outbox);
  void handle(Envelope<Reply> reply, Outbox& outbox);

  /// Reports that the worker has waited this long for `call`. Shortly before the timeout the silent
  /// shards are probed, so that at the timeout the failure can name who is really missing: a server
  /// that does not answer, or the workers that it waits for.
  void tick(const Call& call, std::chrono::nanoseconds waited, Outbox& outbox);

  /// Fails the job, and tells the shards why, unless it has failed already.
  void abort(const std::string& reason, Outbox& outbox);
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  std::string culprits(const Call& call) const;

  ClientOptions options_;
  std::uint64_t calls_started_ = 0;
  std::map<std::uint64_t, std::shared_ptr<Call>> open_;
  std::size_t open_bytes_ = 0;
  std::uint64_t probed_call_ = 0;
  std::map<int, Waiting> probe_answers_;
  std::optional<std::string> failure_;
};

/// "worker 3", or "workers 1, 3": the first few, and how many more.
std::string name_workers(std::span<const int> ranks);

}  // namespace gradsum::ps
