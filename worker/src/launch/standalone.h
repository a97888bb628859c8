#pragma once

#include <string>
#include <vector>

#include "ps/src/standalone/server_transport.h"
#include "worker/src/collectives/tcp_communicator.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

/// A worker on the servers of `RunOptions::connect`, which needs nothing but them.
class Standalone final : public Ranks {
 public:
  /// Waits for the servers, and for the turn of the job called `name`. Throws Error.
  Standalone(const RunOptions& options, ps::Roles roles, const std::string& name,
             const BufferPool& buffers);

  ps::Roles roles() const override { return roles_; }
  std::vector<std::string> remote_shards() const override { return transport_->shard_names(); }
  ps::MessageTransport& transport() override { return *transport_; }
  std::optional<BufferPool> outgoing() const override { return memory_->buffers(); }
  std::unique_ptr<Communicator> communicator(ps::Node& node) override;
  const ps::Router& router() const { return transport_->router(); }

 private:
  ps::Roles roles_;
  BufferPool buffers_;
  std::shared_ptr<ps::SharedMemory> memory_;
  std::unique_ptr<ps::ServerTransport> transport_;
  PeerOptions peers_;
};

}  // namespace gradsum::detail
