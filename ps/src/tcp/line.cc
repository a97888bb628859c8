#include "ps/src/tcp/line.h"

#include <utility>

#include "ps/src/protocol/codec.h"
#include "ps/src/tcp/session.h"

namespace gradsum::ps {

Line::Line(Reactor& reactor, BufferPool buffers, Options options, Handlers handlers)
    : reactor_(reactor),
      buffers_(std::move(buffers)),
      options_(std::move(options)),
      handlers_(std::move(handlers)) {}

void Line::call() {
  if (deadline_ || connection_) return;
  deadline_ = reactor_.after(options_.patience, [this] { lose("it does not answer"); });
  const control::Join::Place& place = options_.request.places.at(options_.request.replica);
  try {
    const Address address = parse_address(place.address.data(), "connect");
    const auto shaken = [this](const Dialled& dialled, const std::string& trouble) {
      trouble.empty() ? join(dialled.stream) : lose(trouble);
    };
    const auto opened = [=, this](const std::shared_ptr<Stream>& stream,
                                  const std::string& trouble) {
      // Ending it destroys this callback, so that comes last.
      const Subscription connect = std::move(stage_);
      if (!stream) return lose(trouble);
      stage_ = shake_hands(stream, address, options_.credentials, static_cast<int>(place.thread),
                           options_.worker, shaken);
    };
    stage_ = reactor_.reconnect(address, opened);
  } catch (const Error& error) {
    deadline_ = reactor_.after({}, [this, trouble = std::string(error.what())] { lose(trouble); });
  }
}

void Line::join(std::shared_ptr<Stream> stream) {
  connection_ = std::make_shared<Connection>(reactor_, std::move(stream), buffers_);
  const auto answered = [this](const Frame& frame) {
    if (frame.kind == control::saving) return;
    frame.kind == control::welcome ? adopt(connection_) : lose(refusal_in(frame));
  };
  connection_->listen({answered, [this](const std::string& trouble) { lose(trouble); }});
  connection_->send(control::encode_join(options_.request));
}

void Line::adopt(std::shared_ptr<Connection> connection) {
  deadline_ = nullptr;
  stage_ = nullptr;
  connection_ = std::move(connection);
  connection_->listen({[this](const Frame& frame) { handlers_.signal(decode_signal(frame)); },
                       [this](const std::string& trouble) {
                         if (connection_->starved() && handlers_.starved)
                           handlers_.starved(trouble);
                         lose(trouble);
                       }});
  handlers_.connected();
}

std::shared_ptr<Connection> Line::hang_up() {
  deadline_ = nullptr;
  stage_ = nullptr;
  if (connection_) connection_->close();
  return std::exchange(connection_, nullptr);
}

void Line::lose(const std::string& trouble) {
  hang_up();
  handlers_.disconnected(trouble.empty() ? "it has hung up" : trouble);
}

void Line::send(const Signal& signal) {
  if (connection_ && !deadline_) connection_->send(encode_signal(signal));
}

bool Line::moved() {
  if (!connection_ || deadline_) return false;
  return std::exchange(traffic_, connection_->peer_traffic()) != connection_->peer_traffic();
}

}  // namespace gradsum::ps
