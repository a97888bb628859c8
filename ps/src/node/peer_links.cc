#include "ps/src/node/peer_links.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

/// The receiver copies one piece out while the next is on its way.
constexpr std::size_t peer_piece_bytes = std::size_t{512} << 10;

void cut_into_pieces(std::span<std::byte> bytes, std::deque<std::span<std::byte>>& pieces) {
  for (; !bytes.empty(); bytes = bytes.subspan(pieces.back().size()))
    pieces.push_back(bytes.first(std::min(bytes.size(), peer_piece_bytes)));
}

}  // namespace

PeerLinks::~PeerLinks() {
  const auto lock = node_.hold();
  listener_ = nullptr;
  std::vector<std::shared_ptr<Connection>> open;
  open.reserve(peers_.size());
  for (const auto& [worker, peer] : peers_) open.push_back(peer.connection);
  hang_up(reactor_, std::move(open));
  if (gate_) gate_->close();
}

Credentials PeerLinks::credentials_for(const std::string& secret) const {
  return {options_.token + secret, options_.encrypted ? secret_tls(secret) : nullptr};
}

std::string PeerLinks::listen() {
  const auto lock = node_.hold();
  const std::string secret = random_secret();
  const Gate::Knocked admit = [this](std::shared_ptr<Stream> stream, const Knock& knock) {
    adopt(static_cast<int>(knock.worker), std::move(stream));
  };
  Reactor::Listener listener =
      gate_.emplace(reactor_, GateOptions{.credentials = credentials_for(secret)})
          .listen({options_.host, 0}, admit);
  listener_ = std::move(listener.subscription);
  return secret + " " + to_string(listener.address);
}

void PeerLinks::introduce(int worker, std::string_view contact) {
  const auto lock = node_.hold();
  const std::size_t space = contact.find(' ');
  peers_[worker].secret = contact.substr(0, space);
  peers_[worker].address = parse_address(contact.substr(space + 1), "collective");
}

// The higher rank calls, unless the lower reaches the servers on loopback and the higher does not:
// then the lower is on a server's host, and its address means nothing to the other.
void PeerLinks::call_if_due(int worker) {
  Peer& peer = peers_.at(worker);
  const auto order = [&](int each) { return std::pair(is_loopback(host_of(each)), each); };
  if (peer.connection || order(options_.worker) < order(worker)) return;
  Deadline deadline(node_.timeout(), [this] {
    node_.poll();
    return node_.failure().has_value();
  });
  try {
    adopt(worker,
          dial(reactor_, peer.address, credentials_for(peer.secret), 0, options_.worker, deadline)
              .stream);
  } catch (const Error& error) {
    fail(
        "collective: cannot reach worker {}, and workers must be able to connect to each other: {}",
        worker, error.what());
  }
}

void PeerLinks::adopt(int worker, std::shared_ptr<Stream> stream) {
  Peer& peer = peers_[worker];
  if (peer.connection) return;
  peer.connection = std::make_shared<Connection>(reactor_, std::move(stream), buffers_);
  peer.connection->listen(
      {[&peer](const Frame& frame) { peer.inbox.push_back(frame.arrays.at(0)); },
       [&peer](const std::string& trouble) {
         peer.trouble = trouble.empty() ? "it has hung up" : trouble;
       }});
}

bool PeerLinks::advance(int worker) {
  Peer& peer = peers_.at(worker);
  if (!peer.connection) return false;
  for (; !peer.unsent.empty(); peer.unsent.pop_front())
    peer.connection->send({.arrays = {Bytes(nullptr, peer.unsent.front())}});
  for (; !peer.inbox.empty() && !peer.unfilled.empty();
       peer.inbox.pop_front(), peer.unfilled.pop_front()) {
    if (peer.inbox.front().size() != peer.unfilled.front().size())
      fail("collective: worker {} sent what was not asked for", worker);
    std::ranges::copy(peer.inbox.front().span(), peer.unfilled.front().begin());
  }
  return peer.unfilled.empty() && !peer.connection->writing();
}

void PeerLinks::complete(std::vector<int> open) {
  std::uint64_t traffic = 0;
  Clock::duration moved_at{};
  node_.wait_until([&](Clock::duration waited) {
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
    if (!open.empty() && waited - moved_at >= node_.timeout())
      fail("collective: waited {} ms for {}", node_.timeout().count(), name_workers(open));
    return open.empty();
  });
}

void PeerLinks::exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) {
  const auto lock = node_.hold();
  std::set<int> involved;
  for (const auto& [worker, bytes] : sends)
    cut_into_pieces(bytes, peers_.at(*involved.insert(worker).first).unsent);
  for (const auto& [worker, bytes] : receives)
    cut_into_pieces(bytes, peers_.at(*involved.insert(worker).first).unfilled);
  try {
    for (const int worker : involved) call_if_due(worker);
    complete({involved.begin(), involved.end()});
  } catch (const std::exception& error) {
    for (const auto& [worker, peer] : peers_) {
      if (peer.connection && peer.connection->writing()) peer.connection->cut();
    }
    node_.abort(error.what());
    node_.fail(node_.failure().value_or(error.what()));
  }
}

}  // namespace gradsum::ps
