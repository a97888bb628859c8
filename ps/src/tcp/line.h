#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ps/src/protocol/signal.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/control.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

/// The calling end of a link to a replica, which can be made again and again. Nothing in it waits.
class Line {
 public:
  struct Options {
    Credentials credentials{};
    int worker = 0;
    /// It says where the replica is.
    control::Join request{};
    /// How long a call may take.
    Clock::duration patience{};
  };

  struct Handlers {
    std::function<void()> connected;
    /// If it throws, the connection ends with that trouble.
    std::function<void(Signal)> signal;
    /// Also when a call fails.
    std::function<void(const std::string& trouble)> disconnected;
    /// Comes first, while it can still send, if this process has had no memory for a frame.
    std::function<void(const std::string& trouble)> starved{};
  };

  Line(Reactor& reactor, BufferPool buffers, Options options, Handlers handlers);
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line() { hang_up(); }

  /// Does nothing if it is connected or calling.
  void call();
  /// Takes a connection that has just been welcomed.
  void adopt(std::shared_ptr<Connection> connection);
  /// Calls no handler. Returns the connection, if there was one, which closes in the reactor.
  std::shared_ptr<Connection> hang_up();
  /// Dropped unless it is connected.
  void send(const Signal& signal);

  bool writing() const { return connection_ && connection_->writing(); }
  /// Whether the peer has sent or taken bytes since the last time that this was asked.
  bool moved();

 private:
  void join(std::shared_ptr<Stream> stream);
  void lose(const std::string& trouble);

  Reactor& reactor_;
  BufferPool buffers_;
  Options options_;
  Handlers handlers_;
  /// These two are there while it calls.
  Subscription deadline_;
  Subscription stage_;
  std::shared_ptr<Connection> connection_;
  std::uint64_t traffic_ = 0;
};

}  // namespace gradsum::ps
