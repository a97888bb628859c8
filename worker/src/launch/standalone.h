#pragma once

#include <string>
#include <vector>

#include "ps/src/tcp/tcp_transport.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

/// A worker on the servers of `RunOptions::connect`, which needs nothing but them.
class Standalone final : public Ranks {
 public:
  /// Waits for the servers, and for the turn of the job called `name`. Throws Error.
  Standalone(const RunOptions& options, ps::Roles roles, const std::string& name,
             const BufferPool& buffers);

  ps::Roles roles() const override { return roles_; }
  int neighbours() const override { return 1; }
  bool allows_threads() const override { return true; }
  std::vector<std::string> remote_shards() const override { return shards_; }
  ps::Transport& transport() override { return transport_; }
  std::unique_ptr<Communicator> communicator(ps::Node& node) override;
  void finish(ps::Node& /*node*/) override {}

 private:
  ps::Roles roles_;
  BufferPool buffers_;
  ps::TcpTransport transport_;
  std::vector<std::string> shards_;
};

}  // namespace gradsum::detail
