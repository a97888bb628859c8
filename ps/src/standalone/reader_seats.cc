#include "ps/src/standalone/reader_seats.h"

#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/codec.h"
#include "ps/src/standalone/line.h"

namespace gradsum::ps {

ReaderSeats::~ReaderSeats() {
  for (const Seat& seat : seats_) seat.connection->close();
}

void ReaderSeats::greet(std::shared_ptr<Stream> stream) {
  // A reader that does not take its answer cannot ask for another.
  const ConnectionLimits limits = {options_.frame_bytes_max, std::size_t{1} << 20};
  const auto connection =
      std::make_shared<Connection>(reactor_, std::move(stream), buffers_, limits);
  if (std::ssize(seats_) >= options_.connections_max) {
    return refuse(*connection, fmt::format("it has {} readers, which is its --connections-max",
                                           options_.connections_max));
  }
  const auto seat = seats_.insert(
      seats_.end(),
      {connection, std::make_shared<Respond>([to = connection.get()](Finding finding) {
         to->send(encode_signal(std::move(finding)));
       })});
  const auto asked = [this, seat](const Frame& frame) {
    if (frame.kind == control::join) return seat->connection->send({.kind = control::welcome});
    Signal signal = decode_signal(frame);
    auto* query = std::get_if<Query>(&signal);
    if (query == nullptr) fail("message: a reader can only ask");
    ask_(seat->respond, std::move(*query));
  };
  connection->listen({asked, [this, seat](const std::string& /*trouble*/) {
                        seat->connection->close();
                        seats_.erase(seat);
                      }});
}

}  // namespace gradsum::ps
