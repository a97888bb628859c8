#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/server/shard.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/control.h"

namespace gradsum::ps {

/// How long a job that has ended waits for its workers to go.
constexpr auto stopping_time = std::chrono::seconds(3);

Frame abort_frame(const std::string& reason);
/// Sends an Abort, and closes.
void refuse(Connection& connection, const std::string& reason);
/// What a frame that came in place of a welcome says.
std::string refusal_in(const Frame& frame);

/// The failure when `who` has had no memory for a message `from` a peer. `trouble` is that of the
/// starved connection.
std::string starvation(const std::string& who, const std::string& trouble, const std::string& from);

/// One job on one thread of a standalone server.
///
/// When the job fails, the workers are told at once, but a shard goes on applying what they had
/// already sent, until each has gone. A worker that is silent for its timeout is lost.
class Session {
 public:
  /// `job` has its id.
  explicit Session(const control::Join& job) : job_(job) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  const control::Join& job() const { return job_; }
  /// Why a worker that asks for this job cannot be part of it, if it cannot.
  std::optional<std::string> conflict(int worker, const control::Join& request) const;
  void seat(int worker, const control::Join& request, std::shared_ptr<Connection> connection);

  /// Whether the next job may begin.
  virtual bool over() const = 0;
  virtual std::optional<std::string> failure() const = 0;
  /// Whether some worker has yet to come.
  virtual bool incomplete() const = 0;
  /// Whether some worker has come and not gone.
  virtual bool attended() const = 0;
  virtual void fail(const std::string& reason) = 0;
  /// The server is stopping.
  virtual void stop() = 0;
  /// Whether it is over, and no worker that calls again could make it go on.
  virtual bool concluded() const = 0;

  struct Copy {
    Shard* shard = nullptr;
    bool backup = false;
  };
  /// The shards whose rows it has.
  virtual std::vector<Copy> copies() = 0;
  /// Once it is over: hangs up on everyone and stops its timers, so that another thread may use
  /// the shards. Nobody is seated after this.
  virtual void close() = 0;

 protected:
  /// The failure when a worker's connection has ended with `trouble`, which may be empty.
  std::string loss_of(int worker, const Connection& connection, const std::string& trouble) const;

 private:
  /// Whether `request` is for a shard that this thread has, or may have.
  virtual bool holds(const control::Join& request) const = 0;
  virtual bool has_come(int worker, const control::Join& request) const = 0;
  /// The connection has been welcomed.
  virtual void admit(int worker, const control::Join& request,
                     std::shared_ptr<Connection> connection) = 0;

  control::Join job_;
  int first_worker_ = -1;
};

}  // namespace gradsum::ps
