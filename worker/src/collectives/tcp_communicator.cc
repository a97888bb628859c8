#include "worker/src/collectives/tcp_communicator.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "core/src/layout.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/handshake.h"
#include "worker/src/collectives/group.h"

namespace gradsum::detail {
namespace {

using Pieces = std::deque<std::span<std::byte>>;

/// The receiver copies one piece out while the next is on its way.
void cut_into_pieces(const Tensor& data, Pieces& pieces) {
  for (std::span rest(data.address(), size_bytes(data)); !rest.empty();
       rest = rest.subspan(pieces.back().size()))
    pieces.push_back(rest.first(std::min<std::size_t>(rest.size(), 512 << 10)));
}

class TcpCommunicator final : public Communicator {
 public:
  TcpCommunicator(ps::Node& node, ps::Reactor& reactor, BufferPool buffers, PeerOptions options)
      : node_(node),
        reactor_(reactor),
        buffers_(std::move(buffers)),
        options_(std::move(options)) {}
  TcpCommunicator(const TcpCommunicator&) = delete;
  TcpCommunicator& operator=(const TcpCommunicator&) = delete;

  ~TcpCommunicator() override {
    const auto lock = node_.hold();
    listener_ = nullptr;
    if (gate_) gate_->close();
    std::vector<std::shared_ptr<ps::Connection>> open;
    open.reserve(peers_.size());
    for (const auto& [worker, peer] : peers_) open.push_back(peer.connection);
    hang_up(reactor_, std::move(open));
  }

  void connect(const Group& first) override try {
    const auto lock = node_.hold();
    const auto prepare = [&] { return Group::Intent{.purpose = "connect", .note = listen()}; };
    const Group group(first.job(), "collective", prepare, Ordering::within_step);
    if (group.size() < first.size()) fail("collective: a worker was dropped in the middle of it");
    for (int member = 0; member < group.size(); ++member) {
      const std::string_view contact = group.note(member);
      Peer& peer = peers_[group.workers()[member]];
      peer.secret = contact.substr(0, contact.find(' '));
      peer.address = ps::parse_address(contact.substr(contact.find(' ') + 1), "collective");
      hosts_[group.workers()[member]] = std::hash<std::string>{}(peer.address.host);
    }
  } catch (const Error& error) {
    node_.fail(error.what());
  }

  std::size_t host_of(int worker) const override { return hosts_.at(worker); }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    const auto lock = node_.hold();
    std::set<int> open;
    for (const auto& [worker, data] : sends)
      cut_into_pieces(data, peers_.at(*open.insert(worker).first).unsent);
    for (const auto& [worker, data] : receives)
      cut_into_pieces(data, peers_.at(*open.insert(worker).first).unfilled);
    try {
      for (const int worker : open) call_if_due(worker);
      complete({open.begin(), open.end()});
    } catch (const std::exception& error) {
      for (const auto& [worker, peer] : peers_) {
        if (peer.connection && peer.connection->writing()) peer.connection->cut();
      }
      node_.fail(node_.failure().value_or(error.what()));
    }
  }

 private:
  struct Peer {
    ps::Address address{};
    std::string secret{};
    std::shared_ptr<ps::Connection> connection{};
    /// What has arrived and was not asked for yet.
    std::deque<ps::Bytes> inbox{};
    /// In the exchange that is under way: what waits for a connection, and what is still to fill.
    Pieces unsent{};
    Pieces unfilled{};
    /// Why the connection has ended, if it has.
    std::optional<std::string> trouble{};
  };

  ps::Credentials credentials_for(const std::string& secret) const {
    return {options_.token + secret, options_.encrypted ? ps::secret_tls(secret) : nullptr};
  }

  /// Returns what the others need to call.
  std::string listen() {
    const std::string secret = ps::random_secret();
    const auto admit = [this](std::shared_ptr<ps::Stream> stream, const ps::Knock& knock) {
      adopt(static_cast<int>(knock.worker), std::move(stream));
    };
    gate_.emplace(reactor_, ps::GateOptions{.credentials = credentials_for(secret)});
    const ps::Reactor::Listener listener = gate_->listen({options_.host, 0}, admit);
    listener_ = listener.subscription;
    return secret + " " + to_string(listener.address);
  }

  // The higher rank calls, unless only the lower reaches the servers on loopback: that one is on a
  // server's host, and its address means nothing to the other.
  void call_if_due(int worker) {
    const Peer& peer = peers_.at(worker);
    const auto order = [&](int each) {
      return std::pair(ps::is_loopback(peers_.at(each).address.host), each);
    };
    if (peer.connection || order(options_.worker) < order(worker)) return;
    ps::Deadline deadline(node_.timeout(), [this] {
      node_.poll();
      return node_.failure().has_value();
    });
    try {
      adopt(worker,
            dial(reactor_, peer.address, credentials_for(peer.secret), 0, options_.worker, deadline)
                .stream);
    } catch (const Error& error) {
      fail(
          "collective: cannot reach worker {}, and workers must be able to connect to each other: "
          "{}",
          worker, error.what());
    }
  }

  void adopt(int worker, std::shared_ptr<ps::Stream> stream) {
    Peer& peer = peers_[worker];
    if (peer.connection) return;
    peer.connection = std::make_shared<ps::Connection>(reactor_, std::move(stream), buffers_);
    peer.connection->listen(
        {[&peer](const ps::Frame& frame) { peer.inbox.push_back(frame.arrays.at(0)); },
         [&peer](const std::string& trouble) {
           peer.trouble = trouble.empty() ? "it has hung up" : trouble;
         }});
  }

  /// Returns whether all that `worker` has to do with the exchange is done.
  bool advance(int worker) {
    Peer& peer = peers_.at(worker);
    if (!peer.connection) return false;
    for (; !peer.unsent.empty(); peer.unsent.pop_front())
      peer.connection->send({.arrays = {ps::Bytes(nullptr, peer.unsent.front())}});
    for (; !peer.inbox.empty() && !peer.unfilled.empty();
         peer.inbox.pop_front(), peer.unfilled.pop_front()) {
      if (peer.inbox.front().size() != peer.unfilled.front().size())
        fail("collective: worker {} sent what was not asked for", worker);
      std::ranges::copy(peer.inbox.front().span(), peer.unfilled.front().begin());
    }
    return peer.unfilled.empty() && !peer.connection->writing();
  }

  void complete(std::vector<int> open) {
    std::uint64_t traffic = 0;
    ps::Clock::duration moved_at{};
    const auto done = [&](ps::Clock::duration waited) {
      std::erase_if(open, [&](int worker) { return advance(worker); });
      std::uint64_t bytes = 0;
      for (const int worker : open) {
        const Peer& peer = peers_.at(worker);
        bytes += peer.connection ? peer.connection->traffic() : 0;
        // If the worker has failed, its own reason is on its way through the servers.
        if (peer.trouble && waited - moved_at >= std::chrono::seconds(1))
          fail("collective: lost worker {} in the middle of it: {}", worker, *peer.trouble);
      }
      if (std::exchange(traffic, bytes) != bytes) moved_at = waited;
      if (open.empty() || waited - moved_at < node_.timeout()) return open.empty();
      if (!peers_.at(open.front()).connection) {
        fail("collective: worker {} has not called, and must be able to connect to {}",
             open.front(), to_string(peers_.at(options_.worker).address));
      }
      fail("collective: waited {} ms for {}", node_.timeout().count(), ps::name_workers(open));
    };
    if (!done({})) node_.wait_until(done);
  }

  ps::Node& node_;
  ps::Reactor& reactor_;
  BufferPool buffers_;
  PeerOptions options_;
  std::optional<ps::Gate> gate_;
  ps::Subscription listener_;
  /// The node's lock guards them, since its background thread runs the reactor too.
  std::map<int, Peer> peers_;
  std::map<int, std::size_t> hosts_;
};

}  // namespace

std::unique_ptr<Communicator> make_tcp_communicator(ps::Node& node, ps::Reactor& reactor,
                                                    BufferPool buffers, PeerOptions options) {
  return std::make_unique<TcpCommunicator>(node, reactor, std::move(buffers), std::move(options));
}

}  // namespace gradsum::detail
