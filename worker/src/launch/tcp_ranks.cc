#include "worker/src/launch/tcp_ranks.h"

#include "core/src/fail.h"
#include "worker/src/collectives/tcp_communicator.h"

namespace gradsum::detail {
namespace {

class TcpRanks final : public Ranks {
 public:
  TcpRanks(const RunOptions& options, const Rendezvous& rendezvous, const BufferPool& buffers)
      : roles_{.rank = rendezvous.rank, .ranks = rendezvous.size, .servers = options.servers},
        timeout_(options.timeout_ms),
        buffers_(buffers),
        memory_(make_shared_memory(options, roles_)) {
    locality_ = greet(options, roles_, rendezvous.allgather);
    roles_.local_rank = locality_.local_rank;
    const std::string token = ps::choose_token(options.token);
    const auto require_token = [&] {
      if (token.empty() && (!locality_.one_host || listening_host(options, true) != "127.0.0.1")) {
        fail(
            "run: the ranks listen on the network, so they need a secret that keeps others out. "
            "Set GRADSUM_TOKEN to the same random text on every host, such as the output of "
            "`openssl rand -hex 32`");
      }
      peers_ = {roles_.rank, listening_host(options, locality_.one_host), token};
      return std::string();
    };
    gather(rendezvous.allgather, require_token);
    transport_ = connect_ranks(options, roles_, locality_.one_host, token, buffers, memory_,
                               rendezvous.allgather);
    // A rank that only serves makes no call that could time out.
    if (!is_worker()) transport_->expect_heartbeats(timeout_);
  }

  ps::Roles roles() const override { return roles_; }
  int neighbours() const override { return locality_.neighbours; }
  ps::MessageTransport& transport() override { return *transport_; }

  std::optional<BufferPool> outgoing() const override { return memory_->buffers(); }
  std::unique_ptr<Communicator> communicator(ps::Node& node) override {
    return make_tcp_communicator(node, transport_->reactor(), buffers_, peers_);
  }

  /// A shard says goodbye when all workers have left it, and sends any failure before that. So a
  /// worker that has every shard's goodbye knows that the job has succeeded.
  void finish(ps::Node& node) override {
    node.set_heartbeats(is_worker());
    transport_->expect_heartbeats(timeout_);
    try {
      if (roles_.shard_of_rank(roles_.rank) >= 0) node.serve();
      transport_->hang_up_on_workers();
      node.wait_until([&](ps::Clock::duration /*waited*/) { return transport_->ended(); });
    } catch (const Error& error) {
      node.abort(error.what());
    }
  }

 private:
  bool is_worker() const { return roles_.rank < roles_.workers(); }

  ps::Roles roles_;
  std::chrono::milliseconds timeout_;
  BufferPool buffers_;
  std::shared_ptr<ps::SharedMemory> memory_;
  Locality locality_;
  PeerOptions peers_;
  std::unique_ptr<ps::TcpTransport> transport_;
};

}  // namespace

std::unique_ptr<Ranks> join_over_tcp(RunOptions options, const Rendezvous& rendezvous,
                                     const BufferPool& buffers) {
  options.transport = Transport::tcp;
  return std::make_unique<TcpRanks>(options, rendezvous, buffers);
}

}  // namespace gradsum::detail
