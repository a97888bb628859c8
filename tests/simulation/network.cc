#include "tests/simulation/network.h"

#include <algorithm>
#include <utility>

#include "core/src/hash.h"
#include "ps/src/protocol/codec.h"

namespace gradsum::simulation {
namespace {

/// A receiver owns its arrays, and may write to them.
ps::Frame copy(ps::Frame frame) {
  for (ps::Bytes& array : frame.arrays) {
    array = ps::Bytes(std::vector(array.span().begin(), array.span().end()));
  }
  return frame;
}

}  // namespace

Network::Network(Random& random, int hosts, bool repeats)
    : random_(random),
      repeats_(repeats),
      delay_max_(random.one_in(2) ? 80ms : 5ms),
      frozen_(hosts),
      cuts_(hosts, frozen_) {}

void Network::after(Clock::duration delay, std::function<void()> event) {
  events_.emplace(now_ + delay, std::move(event));
}

void Network::step() {
  auto event = events_.extract(events_.begin());
  now_ = event.key();
  event.mapped()();
}

std::array<Network::Pointer, 2> Network::connect(int from, int to) {
  std::array ends = {std::make_shared<Socket>(), std::make_shared<Socket>()};
  for (const int end : {0, 1}) {
    ends[end]->host_ = end == 0 ? from : to;
    ends[end]->peer_host_ = end == 0 ? to : from;
    ends[end]->peer_ = ends[1 - end];
    sockets_.push_back(ends[end]);
  }
  return ends;
}

void Network::send(const Pointer& socket, const ps::Signal& signal) {
  const Pointer receiver = socket->peer_.lock();
  if (!receiver) return;
  const ps::Frame frame = ps::encode_signal(signal);
  post(receiver, copy(frame));
  if (socket->echo_ && random_.one_in(3)) post(receiver, std::exchange(socket->echo_, {}));
  if (repeats_ && !socket->echo_ && random_.one_in(16)) socket->echo_ = copy(frame);
}

void Network::post(const Pointer& receiver, std::optional<ps::Frame> frame) {
  const Clock::duration delay = random_.up_to(delay_max_);
  receiver->incoming_.push_back({now_ + delay, std::move(frame)});
  after(delay, [this, receiver] { deliver(receiver); });
}

void Network::deliver(const Pointer& receiver) {
  std::deque<Socket::Packet>& incoming = receiver->incoming_;
  while (receiver->open_ && !incoming.empty() && incoming.front().due <= now_ &&
         reaches(receiver->peer_host_, receiver->host_)) {
    const std::optional<ps::Frame> frame = std::move(incoming.front().frame);
    incoming.pop_front();
    digest_ = mix(digest_ + now_.time_since_epoch().count() + (frame ? frame->kind : 0));
    receiver->open_ = frame.has_value();
    frame ? receiver->handlers.signal(ps::decode_signal(*frame)) : receiver->handlers.end();
  }
}

void Network::deliver_all() {
  std::erase_if(sockets_, [](const std::weak_ptr<Socket>& socket) { return socket.expired(); });
  for (const std::weak_ptr<Socket>& socket : sockets_) {
    after(random_.up_to(delay_max_), [this, receiver = socket.lock()] { deliver(receiver); });
  }
}

void Network::close(const Pointer& socket, bool rude) {
  socket->open_ = false;
  const Pointer receiver = std::exchange(socket->peer_, {}).lock();
  if (!receiver) return;
  if (rude)
    receiver->incoming_.resize(random_.between(0, static_cast<int>(receiver->incoming_.size())));
  post(receiver, std::nullopt);
}

void Network::break_one() {
  std::erase_if(sockets_, [](const std::weak_ptr<Socket>& socket) { return socket.expired(); });
  if (sockets_.empty()) return;
  const Pointer one = sockets_[random_.between(0, static_cast<int>(sockets_.size()) - 1)].lock();
  for (const Pointer& end : {one, one->peer_.lock()}) {
    if (!end) continue;
    end->peer_ = {};
    end->incoming_.resize(random_.between(0, static_cast<int>(end->incoming_.size())));
    post(end, std::nullopt);
  }
}

void Network::freeze(int host, bool frozen) {
  frozen_[host] += frozen ? 1 : -1;
  if (!frozen) deliver_all();
}

void Network::cut(int host, int other, bool parted) {
  cuts_[other][host] = cuts_[host][other] += parted ? 1 : -1;
  if (!parted) deliver_all();
}

}  // namespace gradsum::simulation
