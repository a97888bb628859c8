#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/server/shard.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/control.h"

namespace gradsum::ps {

/// Sends an Abort, and closes.
void refuse(Connection& connection, const std::string& reason);

/// One job on one shard of a standalone server.
///
/// When the job fails, the workers are told at once, but the shard goes on applying what they had
/// already sent, until each has answered with an Abort of its own. A worker sends a step to all
/// shards or to none, so all shards stop at the same step and can still be saved together.
class Session {
 public:
  /// `job` has its id. `ended` is called once, when all workers have left or the job has failed.
  Session(Reactor& reactor, const control::Join& job, ShardOptions options,
          std::function<void()> ended);

  const control::Join& job() const { return job_; }
  Shard& shard() { return shard_; }
  bool over() const { return over_; }
  const std::optional<std::string>& failure() const { return failure_; }
  /// Whether some worker has yet to come.
  bool incomplete() const;
  /// Whether some worker has come and not gone.
  bool attended() const;

  /// Why a worker that asks for this job cannot be part of it, if it cannot.
  std::optional<std::string> conflict(int worker, const control::Join& request) const;
  void seat(int worker, std::shared_ptr<Connection> connection);
  void fail(const std::string& reason);

 private:
  struct Seat {
    /// Null until the worker comes.
    std::shared_ptr<Connection> connection;
    /// It has left, failed or been lost.
    bool gone = false;
    /// Each relayed frame that waits to leave for this worker holds a copy.
    std::shared_ptr<void> relaying = std::make_shared<char>();
  };

  void handle(int worker, Frame frame);
  void relay(int worker, Frame frame);
  void lose(int worker, const std::string& trouble);
  void end_if_done();
  void end();

  Reactor& reactor_;
  control::Join job_;
  Shard shard_;
  std::function<void()> ended_;
  std::vector<Seat> seats_;
  int first_worker_ = -1;
  Shard::Outbox replies_;
  std::optional<std::string> failure_;
  Subscription deadline_;
  bool over_ = false;
};

}  // namespace gradsum::ps
