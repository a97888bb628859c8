#include "worker/src/launch/relay.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "core/src/fail.h"
#include "core/src/layout.h"

namespace gradsum::detail {
namespace {

class Relay final : public Communicator {
 public:
  Relay(ps::Node& node, BufferPool buffers, int rank, int shards)
      : node_(node), buffers_(std::move(buffers)), rank_(rank), shards_(shards) {}

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    Peers peers;
    for (const auto& [worker, data] : sends) cut(data, peers[worker].out);
    for (const auto& [worker, data] : receives) cut(data, peers[worker].in);
    ps::Clock::duration progressed{};
    try {
      node_.wait_until([&](ps::Clock::duration waited) {
        if (advance(peers)) progressed = waited;
        if (!peers.empty() && waited - progressed >= node_.timeout()) {
          std::vector<int> missing;
          for (const auto& [worker, peer] : peers) missing.push_back(worker);
          fail("collective: waited {} ms for {}", node_.timeout().count(),
               ps::name_workers(missing));
        }
        return peers.empty();
      });
    } catch (const std::exception& error) {
      node_.fail(error.what());
    }
  }

 private:
  /// The pieces that go one way between two workers. The first ones have their calls.
  struct Lane {
    bool has_room() const { return calls.size() < std::min(pieces.size(), ps::posts_max); }
    bool answered() const { return !calls.empty() && calls.front()->done(); }
    void pop() {
      pieces.pop_front();
      calls.pop_front();
    }

    std::deque<std::span<std::byte>> pieces;
    std::deque<std::shared_ptr<const ps::Call>> calls;
  };

  struct Peer {
    Lane out;
    Lane in;
  };
  using Peers = std::map<int, Peer>;

  static void cut(const Tensor& data, Lane& lane) {
    for (std::span rest(data.address(), size_bytes(data)); !rest.empty();) {
      lane.pieces.push_back(rest.first(std::min(rest.size(), ps::post_bytes_max)));
      rest = rest.subspan(lane.pieces.back().size());
    }
  }

  /// A receiver always collects from every sender, so no post can wait for another.
  bool advance(Peers& peers) {
    bool moved = false;
    std::size_t posts = 0;
    for (auto& [worker, peer] : peers) {
      for (; peer.out.answered(); peer.out.pop(), moved = true) answer(peer.out, worker);
      for (; peer.in.answered(); peer.in.pop(), moved = true) unpack(peer.in, worker);
      posts += peer.out.calls.size();
    }
    for (auto& [worker, peer] : peers) {
      while (peer.in.has_room()) peer.in.calls.push_back(start(rank_, ps::Collect{worker}));
      for (; peer.out.has_room() && posts < ps::posts_max; ++posts) {
        const ps::Bytes piece = copy(peer.out.pieces[peer.out.calls.size()]);
        peer.out.calls.push_back(start(worker, ps::Post{worker, piece}));
      }
    }
    std::erase_if(peers, [](const auto& each) {
      return each.second.out.pieces.empty() && each.second.in.pieces.empty();
    });
    return moved;
  }

  std::shared_ptr<const ps::Call> start(int receiver, ps::Request request) {
    return node_.start("collective", {{.peer = receiver % shards_, .body = std::move(request)}}, 0);
  }

  const ps::Reply& answer(const Lane& lane, int receiver) const {
    const ps::Reply& reply = lane.calls.front()->replies[receiver % shards_];
    if (const auto* refused = std::get_if<ps::Refused>(&reply)) throw Error(refused->reason);
    return reply;
  }

  void unpack(const Lane& lane, int sender) const {
    const auto* parcel = std::get_if<ps::Parcel>(&answer(lane, rank_));
    if (parcel == nullptr || parcel->bytes.size() != lane.pieces.front().size()) {
      fail("collective: worker {} sent what was not asked for", sender);
    }
    std::ranges::copy(parcel->bytes.span(), lane.pieces.front().begin());
  }

  /// The tensor is the caller's again when the exchange ends, even if that is by a failure.
  ps::Bytes copy(std::span<const std::byte> piece) const {
    const std::shared_ptr<std::byte> memory = buffers_.allocate(piece.size());
    std::ranges::copy(piece, memory.get());
    return {memory, {memory.get(), piece.size()}};
  }

  ps::Node& node_;
  BufferPool buffers_;
  int rank_;
  int shards_;
};

}  // namespace

std::unique_ptr<Communicator> make_relay(ps::Node& node, BufferPool buffers, int rank, int shards) {
  return std::make_unique<Relay>(node, std::move(buffers), rank, shards);
}

}  // namespace gradsum::detail
