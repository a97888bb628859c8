#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ps/src/replication/replica.h"
#include "ps/src/tcp/line.h"
#include "ps/src/tcp/session.h"

namespace gradsum::ps {

/// A job that outlives faults: the replicas that one thread holds, and their links.
class ReplicatedSession final : public Session {
 public:
  struct Options {
    /// For calling other servers.
    Credentials credentials{};
    /// For the shard that a request names.
    std::function<ShardOptions(const control::Join&)> shard{};
    std::function<void(const std::string&)> log{};
    /// Called when it becomes over(). A worker or a primary that calls again can undo that.
    std::function<void()> ended{};
  };

  ReplicatedSession(Reactor& reactor, const control::Join& job, Options options);
  ~ReplicatedSession() override;

  bool over() const override { return over_; }
  std::optional<std::string> failure() const override;
  bool incomplete() const override;
  bool attended() const override;
  void fail(const std::string& reason) override;
  void stop() override;
  bool concluded() const override;
  std::vector<Copy> copies() override;
  void close() override;

 private:
  struct Unit {
    Unit(ReplicaOptions options, std::size_t workers)
        : replica(std::move(options), Clock::now()), came(workers) {}

    Replica replica;
    /// By the replica's number for the peer.
    std::map<int, std::shared_ptr<Connection>> callers;
    std::optional<Line> partner;
    std::vector<bool> came;
    /// Some worker has made a call here, and so has its seat at the other replica too. Until then
    /// that one's server may still be busy with an earlier job.
    bool asked = false;
  };

  bool holds(const control::Join& request) const override;
  bool has_come(int worker, const control::Join& request) const override;
  void admit(int worker, const control::Join& request,
             std::shared_ptr<Connection> connection) override;
  Unit& unit_for(const control::Join& request);
  void lose(Unit& unit, int peer, const std::string& trouble);
  /// Runs `event` on the replica, and does what that asks for.
  void drive(Unit& unit, const std::function<void(Replica&)>& event);
  void link(Unit& unit);
  void tick();
  void review();
  void disconnect();

  Reactor& reactor_;
  Options options_;
  Pace pace_;
  /// By shard.
  std::map<std::uint32_t, Unit> units_;
  Subscription timer_;
  Subscription deadline_;
  bool stopping_ = false;
  bool over_ = false;
};

}  // namespace gradsum::ps
