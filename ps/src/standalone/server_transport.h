#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ps/src/replication/router.h"
#include "ps/src/standalone/join.h"
#include "ps/src/standalone/line.h"

namespace gradsum::ps {

/// A worker's transport to standalone servers: a Router, with a Line to each replica.
class ServerTransport final : public MessageTransport {
 public:
  /// Joins the job. Throws Error.
  ServerTransport(const BufferPool& buffers, const JoinOptions& options, Deadline& deadline,
                  const std::function<void(const std::string&)>& log);
  ~ServerTransport() override;

  /// What errors call each shard.
  const std::vector<std::string>& shard_names() const { return shard_names_; }
  const Router& router() const { return *router_; }
  Reactor& reactor() { return reactor_; }
  /// The address of this host from which it reaches the servers.
  const std::string& own_host() const { return own_host_; }

  void send(Message message) override {
    router_->request(std::get<Envelope<Request>>(std::move(message)));
  }
  std::optional<Message> receive() override;
  bool busy() const override { return router_->has_reply() || router_->writing(); }
  void pause(Backoff& backoff) override;
  std::uint64_t failovers() const override { return router_->elections(); }

 private:
  void tick();

  Reactor reactor_;
  Timeouts timeouts_;
  std::vector<std::string> shard_names_;
  std::string own_host_;
  std::unique_ptr<Router> router_;
  /// The router owns them.
  std::vector<const Line*> lines_;
  Subscription timer_;
};

}  // namespace gradsum::ps
