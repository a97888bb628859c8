#include "ps/src/standalone/line.h"

#include <chrono>
#include <utility>

#include "ps/src/protocol/codec.h"
#include "ps/src/replication/timeouts.h"

namespace gradsum::ps {

void refuse(Connection& connection, const std::string& reason) {
  connection.send(encode(Envelope<Reply>{.body = Abort{reason}}));
  connection.close();
}

std::string refusal_in(const Frame& frame) {
  const Message message = decode(frame, 0);
  const auto* reply = std::get_if<Envelope<Reply>>(&message);
  const auto* failed = reply != nullptr ? std::get_if<Abort>(&reply->body) : nullptr;
  return failed != nullptr ? failed->reason : "it answered what was not asked";
}

Line::Line(Reactor& reactor, BufferPool buffers, std::shared_ptr<Connection> connection,
           std::optional<Dialling> dialling)
    : reactor_(reactor),
      buffers_(std::move(buffers)),
      connection_(std::move(connection)),
      dialling_(std::move(dialling)) {
  if (connection_) listen_for_signals();
}

void Line::call() {
  if (deadline_ || connection_ || !dialling_) return;
  const Dialling& to = *dialling_;
  const Timeouts timeouts{std::chrono::milliseconds(to.request.timeout_ms)};
  deadline_ = reactor_.after(timeouts.silence, [this] { lose("it does not answer"); });
  const control::Join::Place& place = to.request.places.at(to.request.replica);
  try {
    const Address address = parse_address(place.address.data(), "connect");
    const auto shaken = [this, &to](const Dialled& dialled, const std::string& trouble) {
      trouble.empty() ? join(dialled.stream, to.request) : lose(trouble, Cause::refused);
    };
    const auto opened = [=, this, &to](const std::shared_ptr<Stream>& stream,
                                       const std::string& trouble) {
      // Ending it destroys this callback, so that comes last.
      const Subscription connect = std::move(stage_);
      if (!stream) return lose(trouble);
      stage_ = shake_hands(stream, address, to.credentials, static_cast<int>(place.thread),
                           to.worker, shaken);
    };
    stage_ = reactor_.reconnect(address, opened);
  } catch (const Error& error) {
    deadline_ = reactor_.after({}, [this, trouble = std::string(error.what())] { lose(trouble); });
  }
}

void Line::join(std::shared_ptr<Stream> stream, const control::Join& request) {
  connection_ = std::make_shared<Connection>(reactor_, std::move(stream), buffers_);
  if (dialling_ && dialling_->memory) connection_->share(dialling_->memory);
  const auto answered = [this](const Frame& frame) {
    if (frame.kind == control::saving) return;
    if (frame.kind != control::welcome) return lose(refusal_in(frame), Cause::refused);
    deadline_ = stage_ = nullptr;
    listen_for_signals();
    handlers().connected();
  };
  connection_->listen({answered, [this](const std::string& trouble) { lose(trouble); }});
  connection_->send(control::encode_join(request));
}

void Line::listen_for_signals() {
  const auto ended = [this](const std::string& trouble) {
    if (connection_->starved()) return lose(trouble, Cause::out_of_memory);
    lose(trouble, trouble.empty() || connection_->broken() ? Cause::lost : Cause::bad_signal);
  };
  connection_->listen(
      {[this](const Frame& frame) { handlers().signal(decode_signal(frame)); }, ended});
}

void Line::hang_up() {
  deadline_ = stage_ = nullptr;
  if (connection_) std::exchange(connection_, nullptr)->close();
}

void Line::lose(const std::string& trouble, Cause cause) {
  if (!connected()) hang_up();
  handlers().ended(trouble, cause);
  hang_up();
}

void Line::send(const Signal& signal) {
  if (connected()) connection_->send(encode_signal(signal));
}

bool Line::moved() {
  return connected() &&
         std::exchange(traffic_, connection_->peer_traffic()) != connection_->peer_traffic();
}

}  // namespace gradsum::ps
