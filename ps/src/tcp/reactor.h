#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "ps/src/system/backoff.h"
#include "ps/src/tcp/address.h"
#include "ps/src/tcp/tls.h"

// Sockets, TLS and timers. Asio, which is slow to compile, is included by reactor.cc alone.

namespace gradsum::ps {

class Reactor;

/// A TCP connection, with at most one read and one write under way. Each ends with its callback,
/// even after close(), and the callback must keep its memory alive. A forked child does not keep it
/// open.
class Stream {
 public:
  using Pieces = std::span<const std::span<const std::byte>>;
  /// `trouble` is empty on success.
  using Done = std::function<void(const std::string& trouble, std::size_t bytes)>;
  static constexpr std::size_t pieces_max = 64;

  virtual ~Stream() = default;

  /// `held` lasts until `done` has returned. A callback that owns nothing itself costs no
  /// allocation.
  virtual void read_some(std::span<std::byte> bytes, Done done, std::shared_ptr<void> held) = 0;
  void read_some(std::span<std::byte> bytes, Done done) { read_some(bytes, std::move(done), {}); }
  virtual void write_some(Pieces pieces, Done done, std::shared_ptr<void> held) = 0;
  void write_some(Pieces pieces, Done done) { write_some(pieces, std::move(done), {}); }
  /// How many bytes could be written at once, with no callback. It may be none.
  virtual std::size_t try_write(Pieces pieces) = 0;

  /// Starts TLS: as the client of `host`, or as the server if that is empty.
  virtual void secure(Tls& tls, const std::string& host, Done done) = 0;
  /// Hands over a stream that is idle and has no TLS yet.
  virtual std::shared_ptr<Stream> move_to(Reactor& reactor) = 0;

  /// The peer reads the end of the stream after what has been written.
  virtual void end_writing() = 0;
  virtual void close() = 0;
  virtual std::string peer() const = 0;
  /// The address of this end.
  virtual std::string own_host() const = 0;
  /// Whether the addresses of its ends suggest that they are on one host.
  virtual bool within_host() const = 0;
  /// The user whose process holds the other end, if that is on this host and still open.
  virtual std::optional<uid_t> peer_user() = 0;
};

/// Cancels, when it is released, what it was returned for.
using Subscription = std::shared_ptr<void>;

/// Runs callbacks inside poll() and wait(). For one thread at a time, except post().
class Reactor {
 public:
  /// With no stream, `trouble` says why.
  using Opened = std::function<void(std::shared_ptr<Stream>, const std::string& trouble)>;

  struct Listener {
    Address address;
    Subscription subscription;
  };

  Reactor();
  ~Reactor();

  /// Runs what is ready.
  void poll();
  /// Runs one callback, sleeping for up to `limit` until there is one.
  void wait(Clock::duration limit);
  /// How many callbacks it has run.
  std::uint64_t callbacks() const;
  void post(std::function<void()> work);
  [[nodiscard]] Subscription after(Clock::duration delay, std::function<void()> work);

  /// Throws Error, naming the address, if it cannot be bound, or if it is not loopback and there
  /// is no token to guard it.
  Listener listen(const Address& address, bool has_token,
                  std::function<void(std::shared_ptr<Stream>)> accepted);
  /// Throws Error if the host is unknown.
  [[nodiscard]] Subscription connect(const Address& address, Opened opened);
  /// The same, but another thread looks the host up, and an unknown one is the callback's trouble.
  [[nodiscard]] Subscription reconnect(const Address& address, Opened opened);

 private:
  class Socket;
  class Acceptor;
  class Dialler;
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace gradsum::ps
