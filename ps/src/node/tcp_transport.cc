#include "ps/src/node/tcp_transport.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/codec.h"
#include "ps/src/replication/link.h"

namespace gradsum::ps {

using std::chrono::milliseconds;

TcpTransport::TcpTransport(BufferPool buffers, std::shared_ptr<SharedMemory> memory, int worker,
                           int shard)
    : buffers_(std::move(buffers)), memory_(std::move(memory)), worker_(worker), shard_(shard) {}

TcpTransport::~TcpTransport() {
  listener_ = nullptr;
  Connections open = std::exchange(workers_, {});
  open.insert(open.end(), shards_.begin(), shards_.end());
  hang_up(reactor_, std::move(open));
}

Address TcpTransport::listen(const std::string& host, const std::string& token, int workers) {
  workers_.resize(static_cast<std::size_t>(workers));
  gate_.emplace(reactor_, GateOptions{.credentials = {token}});
  const Gate::Knocked admit = [this](std::shared_ptr<Stream> stream, const Knock& knock) {
    if (knock.worker >= workers_.size() || workers_[knock.worker]) return;
    const auto worker = static_cast<int>(knock.worker);
    add<Request>(workers_, worker, wrap(std::move(stream)), fmt::format("worker {}", worker));
    if (std::ranges::count(workers_, nullptr) == (worker_ >= 0 ? 1 : 0)) listener_ = nullptr;
  };
  Reactor::Listener listener = gate_->listen({host, 0}, admit);
  listener_ = std::move(listener.subscription);
  return listener.address;
}

std::shared_ptr<Connection> TcpTransport::wrap(std::shared_ptr<Stream> stream) {
  return std::make_shared<Connection>(reactor_, std::move(stream), buffers_);
}

void TcpTransport::add_shard(int shard, std::shared_ptr<Connection> connection,
                             const std::string& name) {
  shards_.resize(std::max(shards_.size(), static_cast<std::size_t>(shard) + 1));
  add<Reply>(shards_, shard, std::move(connection), name);
}

template <class Body>
void TcpTransport::add(Connections& connections, int peer, std::shared_ptr<Connection> connection,
                       const std::string& name) {
  const auto take = [this, peer](const Frame& frame) {
    Message message = decode(frame, peer);
    if (!std::holds_alternative<Envelope<Body>>(message)) {
      fail("message: kind {} does not travel in this direction", frame.kind);
    }
    inbox_.push_back(std::move(message));
  };
  const auto end = [this, peer, name, its = connection.get()](const std::string& trouble) {
    if (trouble.empty()) return;
    constexpr bool as_worker = std::is_same_v<Body, Reply>;
    Abort failure = {fmt::format("lost {}: {}", name, trouble)};
    if (its->starved()) {
      failure.reason = as_worker ? starvation(fmt::format("worker {}", worker_), trouble, name)
                                 : starvation(fmt::format("server {}", shard_), trouble, name);
      its->send(encode(Envelope<std::conditional_t<as_worker, Request, Reply>>{.body = failure}));
    }
    inbox_.emplace_back(Envelope<Body>{peer, 0, std::move(failure)});
  };
  connection->share(memory_);
  connection->listen({take, end});
  connections[peer] = std::move(connection);
}

void TcpTransport::expect_heartbeats(Clock::duration timeout) {
  for (const auto& connection : workers_) {
    if (connection) connection->expect_life(timeout);
  }
}

void TcpTransport::hang_up_on_workers() {
  for (const auto& connection : workers_) {
    if (connection) connection->close();
  }
}

bool TcpTransport::ended() const {
  const auto open = [](const auto& connection) { return connection && !connection->closed(); };
  return !busy() && std::ranges::none_of(shards_, open);
}

void TcpTransport::send(Message message) {
  const bool is_request = std::holds_alternative<Envelope<Request>>(message);
  const int peer = std::visit([](const auto& envelope) { return envelope.peer; }, message);
  if (peer == (is_request ? shard_ : worker_)) return local_.send(std::move(message));
  if (const auto& connection = (is_request ? shards_ : workers_).at(peer)) {
    connection->send(encode(message));
    ++frames_.sent;
  }
}

std::optional<Message> TcpTransport::receive() {
  if (inbox_.empty()) reactor_.poll();
  // Other processes come before this one's own messages, so that they can work while this one does.
  if (inbox_.empty()) return local_.receive();
  ++frames_.received;
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

bool TcpTransport::busy() const {
  const auto writing = [](const auto& connection) { return connection && connection->writing(); };
  return !inbox_.empty() || local_.busy() || std::ranges::any_of(shards_, writing) ||
         std::ranges::any_of(workers_, writing);
}

void TcpTransport::pause(Backoff& /*backoff*/) {
  if (inbox_.empty() && !local_.busy()) reactor_.wait(milliseconds(20));
}

}  // namespace gradsum::ps
