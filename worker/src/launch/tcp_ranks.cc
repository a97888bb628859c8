#include "worker/src/launch/tcp_ranks.h"

#include <cstring>
#include <exception>

#include "core/src/fail.h"
#include "worker/src/collectives/tcp_communicator.h"
#include "worker/src/launch/greeting.h"
#include "worker/src/launch/mesh.h"

namespace gradsum::detail {
namespace {

/// As Gather says. The first byte of what a rank sends tells a result from an error's text.
std::vector<std::string> gather_at(const Rendezvous& rendezvous,
                                   const std::function<std::string()>& work,
                                   const std::function<void()>& meanwhile) {
  std::string own;
  try {
    own = fmt::format("+{}", work());
  } catch (const std::exception& error) {
    own = fmt::format("-{}", error.what());
  }
  std::vector<std::string> results;
  for (const std::string& each : rendezvous.allgather(own, meanwhile)) {
    const std::string text = each.substr(each.empty() ? 0 : 1);
    if (!each.starts_with('+')) fail("{} (on rank {})", text, results.size());
    results.push_back(text);
  }
  return results;
}

std::vector<Greeting> gather_greetings(const RunOptions& options, const Gather& gather) {
  const auto greet = [&] {
    const Greeting own = own_greeting(options);
    return std::string(reinterpret_cast<const char*>(&own), sizeof own);
  };
  std::vector<Greeting> greetings;
  for (const std::string& bytes : gather(greet, [] {})) {
    if (bytes.size() != sizeof(Greeting)) {
      fail("run: rank {} has another version of gradsum; install the same on every host",
           greetings.size());
    }
    std::memcpy(&greetings.emplace_back(), bytes.data(), bytes.size());
    greetings.back().options.back() = 0;
  }
  return greetings;
}

class TcpRanks final : public Ranks {
 public:
  TcpRanks(const RunOptions& options, const Rendezvous& rendezvous, const BufferPool& buffers)
      : roles_{.rank = rendezvous.rank, .ranks = rendezvous.size, .servers = options.servers},
        timeout_(options.timeout_ms),
        buffers_(buffers) {
    const Gather gather = std::bind_front(gather_at, std::cref(rendezvous));
    locality_ = compare_greetings(gather_greetings(options, gather), roles_);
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
    gather(require_token, [] {});
    transport_ = connect_ranks(options, roles_, locality_.one_host, token, buffers, gather);
    // A rank that only serves makes no call that could time out.
    if (!is_worker()) transport_->expect_heartbeats(timeout_);
  }

  ps::Roles roles() const override { return roles_; }
  int neighbours() const override { return locality_.neighbours; }
  bool allows_threads() const override { return true; }
  ps::MessageTransport& transport() override { return *transport_; }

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
  Locality locality_;
  ps::PeerLinks::Options peers_;
  std::unique_ptr<ps::TcpTransport> transport_;
};

}  // namespace

std::unique_ptr<Ranks> join_over_tcp(RunOptions options, const Rendezvous& rendezvous,
                                     const BufferPool& buffers) {
  options.transport = Transport::tcp;
  return std::make_unique<TcpRanks>(options, rendezvous, buffers);
}

}  // namespace gradsum::detail
