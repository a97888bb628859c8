#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ps/src/tcp/routed_transport.h"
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
  ps::Transport& transport() override;
  std::unique_ptr<Communicator> communicator(ps::Node& node) override;
  void finish(ps::Node& /*node*/) override {}
  /// Only in a job that outlives faults.
  const ps::Router& router() const { return routed_->router(); }

 private:
  ps::Roles roles_;
  BufferPool buffers_;
  /// One of these two is there.
  std::optional<ps::TcpTransport> plain_;
  std::optional<ps::RoutedTransport> routed_;
  std::vector<std::string> shards_;
};

}  // namespace gradsum::detail
