#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "ps/src/client/client.h"
#include "ps/src/metrics/timeline.h"
#include "ps/src/node/transport.h"
#include "ps/src/replication/replica.h"
#include "ps/src/system/backoff.h"

namespace gradsum::ps {

/// Drives one process's client and shard, either of which may be absent, over a transport.
///
/// The thread that waits does the work: while a worker waits for a reply, it also serves the shard
/// beside it, so a step needs no thread switch. One mutex passes the whole node between that thread
/// and the optional background thread, which serves and receives while the worker computes.
class Node {
 public:
  /// `transport` outlives the node. `label` starts what report() prints.
  Node(MessageTransport& transport, std::optional<ClientOptions> client,
       std::optional<ShardOptions> shard, std::string label);

  std::chrono::milliseconds timeout() const { return client_->timeout(); }

  /// Asked every 50 ms by a thread that waits. True fails the job.
  void set_interrupted(std::function<bool()> interrupted) { interrupted_ = std::move(interrupted); }

  /// `timeline` outlives the node, or is null.
  void set_timeline(Timeline* timeline) { timeline_ = timeline; }
  /// For the worker's thread.
  Span span(const char* name, std::string_view subject = {}) const {
    return {timeline_, name, subject};
  }

  /// Whether it sends heartbeats, whenever some thread serves it. They start with the next call.
  void set_heartbeats(bool on);
  /// What is added to a failure that begins in this process, such as " (on rank 3)".
  void set_origin(std::string origin) { origin_ = std::move(origin); }
  const std::string& origin() const { return origin_; }
  const std::string& shard_name(int shard) const { return client_->shard_name(shard); }

  void start_background();
  void stop_background();
  /// Keeps the background thread out while the caller makes MPI calls of its own. Open MPI 4.1's
  /// shared memory takes two locks in either order, so two threads in it could deadlock.
  std::unique_lock<std::recursive_mutex> hold();

  /// Sends a call, after waiting for room for its `bytes` in the queue. Without any it never waits,
  /// and a second thread may call. This and the waits throw an Error of the kind job_failed once
  /// the job has failed.
  std::shared_ptr<const Call> start(const char* operation, Client::Outbox requests,
                                    std::optional<std::size_t> bytes);
  /// Sends requests that are not answered.
  void tell(Client::Outbox requests);
  /// Returns when every reply is there, even if the job has failed since.
  void wait(const Call& call);
  /// The same for every call that has started.
  void wait_for_all();
  /// Serves until `done`, which gets the time waited and may use the transport.
  void wait_until(const std::function<bool(Clock::duration)>& done);
  /// Serves until all workers have left the shard.
  void serve();
  /// For a thread that waits: serves what has arrived. Never throws: trouble fails the job.
  bool poll();

  bool has_shard() const { return replica_.has_value(); }
  /// For its worker, which reaches a table on a GPU with no message. Only under hold().
  Shard& shard() { return replica_.value().shard(); }

  /// See MessageTransport and Client.
  std::uint64_t failovers();
  std::vector<int> dropped();
  void note_checkpoint(std::string description);
  /// Gives the worker's user a line.
  void log(const std::string& line) const { client_->log(line); }
  Clock::time_point now() const { return transport_.now(); }
  /// When the job has ended: waits for a save that its shard is writing in the background.
  void finish_save();

  void abort(const std::string& reason);
  /// The same, and throws that as an Error of the kind job_failed.
  [[noreturn]] void fail(const std::string& reason);
  std::optional<std::string> failure();
  /// Prints the failure to stderr, if there is one that has not been printed.
  void report();

 private:
  /// Of the messages that had arrived. After `some`, more may be ready.
  enum class Pumped : std::uint8_t { nothing, some, all };

  /// Whether the worker's steps are so short that it will soon be back to serve. Waking the
  /// background thread would then cost it more than its peers gain.
  bool worker_is_near(Clock::time_point now) const;
  void ask_interrupted();
  void require_alive() const;
  void beat();
  Pumped pump();
  void flush();
  void fail_job(const std::string& reason);
  const std::optional<std::string>& first_failure() const;

  std::recursive_mutex mutex_;
  /// The worker's thread is waiting for the mutex.
  std::atomic<bool> wanted_ = false;
  /// When the worker's thread last served, and how often in a row it has come back soon after.
  std::atomic<Clock::time_point> left_at_;
  std::atomic<std::int64_t> short_absences_ = 0;
  MessageTransport& transport_;
  std::optional<Client> client_;
  std::optional<Replica> replica_;
  Client::Outbox requests_;
  Backoff backoff_;
  std::function<bool()> interrupted_;
  Clock::time_point asked_ = transport_.now();
  /// When the next heartbeat is due, if it sends any.
  std::optional<Clock::time_point> next_beat_;
  std::string label_;
  std::string origin_;
  Timeline* timeline_ = nullptr;
  bool reported_ = false;
  bool broken_ = false;
  std::jthread background_;
};

}  // namespace gradsum::ps
