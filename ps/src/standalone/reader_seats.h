#pragma once

#include <functional>
#include <list>
#include <memory>

#include "ps/src/shard/readers.h"
#include "ps/src/standalone/server.h"
#include "ps/src/tcp/connection.h"

namespace gradsum::ps {

/// The readers' connections to one thread of a server. They have a limit of their own, so that they
/// keep no worker out.
class ReaderSeats {
 public:
  using Ask = std::function<void(const std::shared_ptr<Respond>&, Query)>;

  /// `reactor` and `options` outlive it.
  ReaderSeats(Reactor& reactor, const ServerOptions& options, Ask ask)
      : reactor_(reactor), options_(options), ask_(std::move(ask)) {}
  ReaderSeats(const ReaderSeats&) = delete;
  ReaderSeats& operator=(const ReaderSeats&) = delete;
  ~ReaderSeats();

  static bool is_reader(const Knock& knock) {
    return knock.worker == static_cast<std::uint32_t>(reader_rank);
  }
  /// It has proved a token.
  void greet(std::shared_ptr<Stream> stream);

 private:
  struct Seat {
    std::shared_ptr<Connection> connection;
    std::shared_ptr<Respond> respond;
  };

  Reactor& reactor_;
  const ServerOptions& options_;
  Ask ask_;
  BufferPool buffers_;
  std::list<Seat> seats_;
};

}  // namespace gradsum::ps
