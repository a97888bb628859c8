#pragma once

#include <functional>

#include "ps/src/tcp/session.h"

namespace gradsum::ps {

/// A job that any fault ends: one shard, and one connection for each worker.
class PlainSession final : public Session {
 public:
  /// `ended` is called once, when all workers have left or the job has failed.
  PlainSession(Reactor& reactor, const control::Join& job, ShardOptions options,
               std::function<void()> ended);

  bool over() const override { return over_; }
  std::optional<std::string> failure() const override { return failure_; }
  bool incomplete() const override;
  bool attended() const override;
  void fail(const std::string& reason) override;
  void stop() override { fail("a server was told to stop"); }
  bool concluded() const override { return over_; }
  std::vector<Copy> copies() override { return {{&shard_}}; }
  void close() override {}

 private:
  struct Seat {
    /// Null until the worker comes.
    std::shared_ptr<Connection> connection;
    /// It has left, failed or been lost.
    bool gone = false;
  };

  bool holds(const control::Join& request) const override { return request.shard == job().shard; }
  bool has_come(int worker, const control::Join& request) const override;
  void admit(int worker, const control::Join& request,
             std::shared_ptr<Connection> connection) override;
  void handle(int worker, const Frame& frame);
  void lose(int worker, const std::string& trouble);
  void end_if_done();
  void end();

  Reactor& reactor_;
  Shard shard_;
  std::function<void()> ended_;
  std::vector<Seat> seats_;
  Shard::Outbox replies_;
  std::optional<std::string> failure_;
  Subscription deadline_;
  bool over_ = false;
};

}  // namespace gradsum::ps
