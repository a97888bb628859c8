#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/replication/router.h"
#include "ps/src/tcp/join.h"
#include "ps/src/tcp/line.h"

namespace gradsum::ps {

/// A worker's transport in a job that outlives faults: a Router, and a line to each replica, which
/// it calls again for as long as that is lost.
class RoutedTransport final : public Transport {
 public:
  /// Joins the job. Throws Error.
  RoutedTransport(const BufferPool& buffers, const JoinOptions& options, Patience& patience,
                  const std::function<void(const std::string&)>& log);
  ~RoutedTransport() override;

  /// What errors call each shard.
  const std::vector<std::string>& shard_names() const { return shard_names_; }
  const Router& router() const { return *router_; }

  void send(Message message) override;
  std::optional<Message> receive() override;
  bool busy() const override;
  void pause(Backoff& backoff) override;
  std::uint64_t failovers() const override { return router_->elections(); }

 private:
  struct End {
    explicit End(Router::Link its) : link(its) {}

    Router::Link link;
    std::optional<Line> line;
  };

  void add_line(const BufferPool& buffers, const JoinOptions& options,
                const Destination& destination, std::shared_ptr<Connection> connection);
  /// Runs `event` on the router, and sends what that asks for.
  template <class Event>
  void drive(const Event& event);
  void tick();

  Reactor reactor_;
  Pace pace_;
  int replicas_;
  std::vector<std::string> shard_names_;
  std::optional<Router> router_;
  /// By shard and then replica.
  std::deque<End> ends_;
  Subscription timer_;
};

}  // namespace gradsum::ps
