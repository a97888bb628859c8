#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ps/src/client/wait_monitor.h"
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
  RecycledVector<int> unanswered{};
  /// By shard.
  RecycledVector<Reply> replies{};
};

struct ClientOptions {
  /// What messages call each shard.
  std::vector<std::string> shard_names{};
  /// How long a process may be silent.
  std::chrono::milliseconds timeout{};
  std::size_t queue_bytes_max = 0;
  /// Whether the job goes on without a worker that is lost, or that it has waited for too long.
  bool drops_workers = false;
  /// Gets lines for the user.
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  /// How long a call waits for a worker that is alive. It is at least `timeout`.
  std::chrono::milliseconds late_timeout{};
};

/// A worker's side of the protocol, with no I/O and no clock: calls, replies and the time waited go
/// in, and requests come out. For one thread at a time.
class Client {
 public:
  using Outbox = RecycledVector<Envelope<Request>>;

  explicit Client(ClientOptions options);

  std::chrono::milliseconds timeout() const { return options_.timeout; }
  const std::string& shard_name(int shard) const { return options_.shard_names[shard]; }
  void log(const std::string& line) const { options_.log(line); }
  int shards() const { return static_cast<int>(options_.shard_names.size()); }

  /// The first call that is not done, or null.
  std::shared_ptr<const Call> oldest() const;
  /// The call to wait for before one of `bytes` may start, or null if there is room.
  std::shared_ptr<const Call> blocker(std::size_t bytes) const;
  /// `requests` name distinct shards. `bytes` is their size plus that of their replies.
  std::shared_ptr<const Call> start(const char* operation, Outbox requests, std::size_t bytes,
                                    Outbox& outbox);
  void handle(Envelope<Reply> reply, Outbox& outbox);

  /// Reports that the worker has waited this long for `call`. A server or a worker that is silent
  /// for the timeout fails the job, and is named. One that is only late gets the late timeout.
  void tick(const Call& call, std::chrono::nanoseconds waited, Outbox& outbox);
  /// Shows every shard that this worker is alive. It is due every heartbeat_interval(timeout).
  void beat(Outbox& outbox) const;

  /// Fails the job, and tells the shards why, unless it has failed already.
  void abort(const std::string& reason, Outbox& outbox);
  const std::optional<std::string>& failure() const { return failure_; }
  /// The workers that have been dropped, ascending. This one may be among them.
  std::vector<int> dropped() const;
  /// What the failure names if a shard's rows are lost.
  void note_checkpoint(std::string description) { checkpoint_ = std::move(description); }

 private:
  /// Takes one worker out of the job: all shards expel it, and then dismiss it.
  struct Drop {
    std::string reason;
    /// Null for this worker itself.
    std::shared_ptr<const Call> expel;
    bool dismissed = false;
  };

  void record(Envelope<Reply> reply);
  std::string name_checkpoint() const;
  /// Fails the job, drops workers or gives a notice, by what the monitor has seen.
  void judge(const Call& call, Outbox& outbox);
  std::shared_ptr<const Call> tell_all(const Request& request, Outbox& outbox);
  void drop(int worker, const std::string& reason, Outbox& outbox);
  void advance_drops(Outbox& outbox);

  ClientOptions options_;
  std::uint64_t calls_started_ = 0;
  RecycledMap<std::uint64_t, std::shared_ptr<Call>> open_;
  std::size_t open_bytes_ = 0;
  /// Of the latest call that was waited for. It begins again with each drop, whichever worker
  /// began that.
  std::optional<WaitMonitor> monitor_;
  std::uint64_t monitored_call_ = 0;
  std::size_t monitored_drops_ = 0;
  /// The latest call whose wait has had a notice.
  std::uint64_t noticed_call_ = 0;
  std::map<int, Drop> drops_;
  std::string checkpoint_;
  std::optional<std::string> failure_;
};

/// At most a second, since the workers of a job need not all have the same timeout.
inline std::chrono::nanoseconds heartbeat_interval(std::chrono::nanoseconds timeout) {
  return std::min<std::chrono::nanoseconds>(timeout / 8, std::chrono::seconds(1));
}

/// "worker 3", or "workers 1, 3": the first few, and how many more.
std::string name_workers(std::span<const int> ranks);

}  // namespace gradsum::ps
