#include "worker/src/launch/relay.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "ps/src/tcp/control.h"

namespace gradsum::detail {
namespace {

namespace control = ps::control;

class Relay final : public Communicator {
 public:
  Relay(ps::TcpTransport& transport, ps::Node& node, BufferPool buffers, int workers)
      : transport_(transport),
        node_(node),
        buffers_(std::move(buffers)),
        peers_(static_cast<std::size_t>(workers)) {}

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    for (const auto& [worker, data] : sends) cut(data, peers_[worker].to_send);
    for (const auto& [worker, data] : receives) cut(data, peers_[worker].to_ask);
    ps::Clock::duration progressed{};
    try {
      node_.wait_until([&](ps::Clock::duration waited) {
        if (advance()) progressed = waited;
        const std::vector<int> missing = unfinished();
        if (!missing.empty() && waited - progressed >= node_.timeout()) {
          fail("collective: waited {} ms for {}", node_.timeout().count(),
               ps::name_workers(missing));
        }
        return missing.empty();
      });
    } catch (const std::exception& error) {
      node_.abort(error.what());
      std::ranges::fill(peers_, Peer{});
      throw;
    }
  }

 private:
  using Pieces = std::deque<std::span<std::byte>>;

  struct Peer {
    Pieces to_send;
    /// Pieces that it has asked for, perhaps for an exchange that has not begun here.
    int wanted = 0;
    Pieces to_ask;
    Pieces asked;
  };

  static void cut(const Tensor& data, Pieces& pieces) {
    for (std::span rest(data.address(), size_bytes(data)); !rest.empty();) {
      pieces.push_back(rest.first(std::min(rest.size(), control::piece_bytes_max)));
      rest = rest.subspan(pieces.back().size());
    }
  }

  bool advance() {
    bool moved = false;
    while (const std::optional<ps::Frame> frame = transport_.take_relayed()) {
      take(*frame);
      moved = true;
    }
    for (int worker = 0; worker < std::ssize(peers_); ++worker) {
      Peer& peer = peers_[worker];
      for (; !peer.to_ask.empty() && asked_ < control::wants_max; peer.to_ask.pop_front()) {
        transport_.relay(worker, {.kind = control::want});
        peer.asked.push_back(peer.to_ask.front());
        ++asked_;
      }
      for (; !peer.to_send.empty() && peer.wanted > 0; peer.to_send.pop_front()) {
        transport_.relay(worker, {.kind = control::piece, .arrays = {copy(peer.to_send.front())}});
        --peer.wanted;
      }
    }
    return moved;
  }

  void take(const ps::Frame& frame) {
    Peer& peer = peers_.at(frame.call);
    if (frame.kind == control::want) {
      ++peer.wanted;
      return;
    }
    if (peer.asked.empty() || frame.arrays.size() != 1 ||
        frame.arrays[0].size() != peer.asked.front().size()) {
      fail("collective: worker {} sent what was not asked for", frame.call);
    }
    std::ranges::copy(frame.arrays[0].span(), peer.asked.front().begin());
    peer.asked.pop_front();
    --asked_;
  }

  /// The tensor is the caller's again when the exchange ends, and a piece may leave later.
  ps::Bytes copy(std::span<const std::byte> piece) const {
    const std::shared_ptr<std::byte> memory = buffers_.allocate(piece.size());
    std::ranges::copy(piece, memory.get());
    return {memory, {memory.get(), piece.size()}};
  }

  std::vector<int> unfinished() const {
    std::vector<int> workers;
    for (int worker = 0; worker < std::ssize(peers_); ++worker) {
      const Peer& peer = peers_[worker];
      if (peer.to_send.size() + peer.to_ask.size() + peer.asked.size() > 0)
        workers.push_back(worker);
    }
    return workers;
  }

  ps::TcpTransport& transport_;
  ps::Node& node_;
  BufferPool buffers_;
  std::vector<Peer> peers_;
  int asked_ = 0;
};

}  // namespace

std::unique_ptr<Communicator> make_relay(ps::TcpTransport& transport, ps::Node& node,
                                         BufferPool buffers, int workers) {
  return std::make_unique<Relay>(transport, node, std::move(buffers), workers);
}

}  // namespace gradsum::detail
