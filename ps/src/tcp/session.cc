#include "ps/src/tcp/session.h"

#include <algorithm>
#include <utility>

#include "ps/src/protocol/codec.h"
#include "ps/src/protocol/consistency.h"

namespace gradsum::ps {
namespace {

/// How long a failed job waits for its workers to stop.
constexpr auto stopping_time = std::chrono::seconds(3);
constexpr std::size_t reason_bytes_max = 16'384;

Frame abort_frame(const std::string& reason) {
  return encode(Envelope<Reply>{.body = Abort{reason}});
}

std::string consistency_of(const control::Join& job) {
  return to_string(Consistency{job.slack < 0, static_cast<std::uint32_t>(std::max(job.slack, 0))});
}

}  // namespace

void refuse(Connection& connection, const std::string& reason) {
  connection.send(abort_frame(reason));
  connection.close();
}

Session::Session(Reactor& reactor, const control::Join& job, ShardOptions options,
                 std::function<void()> ended)
    : reactor_(reactor),
      job_(job),
      shard_(std::move(options)),
      ended_(std::move(ended)),
      seats_(job.workers) {}

bool Session::incomplete() const {
  return std::ranges::any_of(seats_,
                             [](const Seat& seat) { return !seat.connection && !seat.gone; });
}

bool Session::attended() const {
  return std::ranges::any_of(seats_,
                             [](const Seat& seat) { return seat.connection && !seat.gone; });
}

std::optional<std::string> Session::conflict(int worker, const control::Join& request) const {
  const auto differ = [&](const char* what, const auto& first, const auto& second) {
    return fmt::format("worker {} has {} {}, but worker {} has {}", first_worker_, what, first,
                       worker, second);
  };
  if (request.workers != job_.workers) return differ("size", job_.workers, request.workers);
  if (request.servers != job_.servers || request.shard != job_.shard ||
      request.shards != job_.shards) {
    return fmt::format("workers {} and {} list different servers, or the same in another order",
                       first_worker_, worker);
  }
  if (request.slack != job_.slack) {
    return differ("consistency", consistency_of(job_), consistency_of(request));
  }
  if (seats_[worker].connection || seats_[worker].gone) {
    return fmt::format("two workers have rank {}", worker);
  }
  return std::nullopt;
}

void Session::seat(int worker, std::shared_ptr<Connection> connection) {
  if (first_worker_ < 0) first_worker_ = worker;
  connection->listen({[this, worker](Frame frame) { handle(worker, std::move(frame)); },
                      [this, worker](const std::string& trouble) { lose(worker, trouble); }});
  connection->send({.kind = control::welcome, .call = job_.id});
  seats_[worker].connection = std::move(connection);
}

void Session::handle(int worker, Frame frame) {
  if (frame.kind == control::want || frame.kind == control::piece) {
    return relay(worker, std::move(frame));
  }
  Message message = decode(frame, worker);
  auto* request = std::get_if<Envelope<Request>>(&message);
  if (request == nullptr) gradsum::fail("message: kind {} is not a request", frame.kind);
  if (const auto* failed = std::get_if<Abort>(&request->body)) {
    seats_[worker].gone = true;
    return fail(failed->reason);
  }
  if (std::holds_alternative<Leave>(request->body)) seats_[worker].gone = true;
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
  if (shard_.failure()) fail(*shard_.failure());
  end_if_done();
}

void Session::relay(int worker, Frame frame) {
  const std::size_t arrays = frame.kind == control::piece ? 1 : 0;
  if (frame.call >= seats_.size() || !frame.fields.empty() || frame.arrays.size() != arrays ||
      (arrays > 0 && frame.arrays[0].size() > control::piece_bytes_max)) {
    gradsum::fail("relay: the frame is malformed");
  }
  const Seat& receiver = seats_[std::exchange(frame.call, worker)];
  // Its own wants bound the pieces that wait here, and the other workers' bound the wants.
  if (receiver.relaying.use_count() > control::wants_max * std::ssize(seats_) + 1) {
    gradsum::fail("relay: more was sent than was asked for");
  }
  if (receiver.connection && !failure_) {
    receiver.connection->send(std::move(frame), receiver.relaying);
  }
}

void Session::lose(int worker, const std::string& trouble) {
  Seat& seat = seats_[worker];
  if (!std::exchange(seat.gone, true)) {
    fail(fmt::format("lost worker {} ({}): {}", worker, seat.connection->peer(),
                     trouble.empty() ? "it disconnected without leaving" : trouble));
  }
  seat.connection = nullptr;
}

void Session::fail(const std::string& reason) {
  if (!failure_ && !over_) {
    failure_ = reason.substr(0, reason_bytes_max);
    for (const Seat& seat : seats_) {
      if (seat.connection) seat.connection->send(abort_frame(*failure_));
    }
    deadline_ = reactor_.after(stopping_time, [this] { end(); });
  }
  end_if_done();
}

void Session::end_if_done() {
  if (failure_ ? !attended() : shard_.finished()) end();
}

void Session::end() {
  if (std::exchange(over_, true)) return;
  deadline_ = nullptr;
  for (Seat& seat : seats_) {
    if (seat.connection) std::exchange(seat.connection, nullptr)->close();
    seat.gone = true;
  }
  ended_();
}

}  // namespace gradsum::ps
