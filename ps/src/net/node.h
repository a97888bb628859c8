#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "ps/src/client/client.h"
#include "ps/src/net/backoff.h"
#include "ps/src/net/transport.h"
#include "ps/src/server/shard.h"
#include "ps/src/server/timeline.h"

namespace gradsum::ps {

/// Drives one process's client and shard, either of which may be absent, over a transport.
///
/// The thread that waits does the work: while a worker waits for a reply, it also serves the shard
/// beside it, so a step needs no thread switch. One mutex passes the whole node between that thread
/// and the optional background thread, which serves and receives while the worker computes.
class Node {
 public:
  /// `transport` outlives the node. `label` starts what report() prints.
  Node(Transport& transport, std::optional<ClientOptions> client, std::optional<ShardOptions> shard,
       std::string label);

  std::chrono::milliseconds timeout() const { return client_->timeout(); }

  /// Asked every 50 ms by a thread that waits. True fails the job.
  void set_interrupted(std::function<bool()> interrupted) { interrupted_ = std::move(interrupted); }

  /// `timeline` outlives the node, or is null.
  void set_timeline(Timeline* timeline) { timeline_ = timeline; }
  /// For the worker's thread.
  Span span(const char* name, std::string_view subject = {}) const {
    return {timeline_, name, subject};
  }

  void start_background();
  void stop_background();
  /// Keeps the background thread out while the caller makes MPI calls of its own. Open MPI 4.1's
  /// shared memory takes two locks in either order, so two threads in it could deadlock.
  std::unique_lock<std::recursive_mutex> hold() { return std::unique_lock(mutex_); }

  /// Sends a call, after waiting for room in the queue. This and the waits throw Error once the job
  /// has failed.
  std::shared_ptr<const Call> start(const char* operation, Client::Outbox requests,
                                    std::size_t bytes);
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

  /// See Transport and Client.
  std::uint64_t failovers();
  std::vector<int> dropped();
  void note_checkpoint(std::string description);

  void abort(const std::string& reason);
  std::optional<std::string> failure();
  /// Prints the failure to stderr, if there is one that has not been printed.
  void report();

 private:
  void ask_interrupted();
  bool pump();
  void flush();
  void fail_job(const std::string& reason);
  const std::optional<std::string>& first_failure() const;

  std::recursive_mutex mutex_;
  Transport& transport_;
  std::optional<Client> client_;
  std::optional<Shard> shard_;
  Client::Outbox requests_;
  Shard::Outbox replies_;
  Backoff backoff_;
  std::function<bool()> interrupted_;
  Clock::time_point asked_ = transport_.now();
  std::string label_;
  Timeline* timeline_ = nullptr;
  bool reported_ = false;
  bool broken_ = false;
  std::jthread background_;
};

}  // namespace gradsum::ps
