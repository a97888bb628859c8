#include "ps/src/tcp/plain_session.h"

#include <algorithm>
#include <utility>

#include "ps/src/protocol/codec.h"

namespace gradsum::ps {

PlainSession::PlainSession(Reactor& reactor, const control::Join& job, ShardOptions options,
                           std::function<void()> ended)
    : Session(job),
      reactor_(reactor),
      shard_(std::move(options)),
      ended_(std::move(ended)),
      seats_(job.workers) {}

bool PlainSession::incomplete() const {
  return std::ranges::any_of(seats_,
                             [](const Seat& seat) { return !seat.connection && !seat.gone; });
}

bool PlainSession::attended() const {
  return std::ranges::any_of(seats_,
                             [](const Seat& seat) { return seat.connection && !seat.gone; });
}

bool PlainSession::has_come(int worker, const control::Join& /*request*/) const {
  return seats_[worker].connection || seats_[worker].gone;
}

void PlainSession::admit(int worker, const control::Join& /*request*/,
                         std::shared_ptr<Connection> connection) {
  connection->listen({[this, worker](const Frame& frame) { handle(worker, frame); },
                      [this, worker](const std::string& trouble) { lose(worker, trouble); }});
  seats_[worker].connection = std::move(connection);
}

void PlainSession::handle(int worker, const Frame& frame) {
  Message message = decode(frame, worker);
  auto* request = std::get_if<Envelope<Request>>(&message);
  if (request == nullptr) gradsum::fail("message: kind {} is not a request", frame.kind);
  if (const auto* failed = std::get_if<Abort>(&request->body)) {
    seats_[worker].gone = true;
    return fail(failed->reason);
  }
  try {
    shard_.handle(std::move(*request), replies_);
    for (Envelope<Reply>& reply : replies_) {
      const std::shared_ptr<Connection>& connection = seats_[reply.peer].connection;
      if (connection && !failure_) connection->send(encode(std::move(reply)));
    }
  } catch (const std::exception& error) {
    shard_.abort(error.what(), replies_);
  }
  replies_.clear();
  if (shard_.standing(worker).left) seats_[worker].gone = true;
  if (shard_.failure()) fail(*shard_.failure());
  end_if_done();
}

void PlainSession::lose(int worker, const std::string& trouble) {
  Seat& seat = seats_[worker];
  if (!std::exchange(seat.gone, true)) fail(loss_of(worker, *seat.connection, trouble));
  seat.connection = nullptr;
}

void PlainSession::fail(const std::string& reason) {
  if (!failure_ && !over_) {
    failure_ = reason.substr(0, reason_bytes_max);
    for (const Seat& seat : seats_) {
      if (seat.connection) seat.connection->send(abort_frame(*failure_));
    }
    deadline_ = reactor_.after(stopping_time, [this] { end(); });
  }
  end_if_done();
}

void PlainSession::end_if_done() {
  if (failure_ ? !attended() : shard_.finished()) end();
}

void PlainSession::end() {
  if (std::exchange(over_, true)) return;
  deadline_ = nullptr;
  for (Seat& seat : seats_) {
    if (seat.connection) std::exchange(seat.connection, nullptr)->close();
    seat.gone = true;
  }
  ended_();
}

}  // namespace gradsum::ps
