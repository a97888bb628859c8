#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "ps/src/system/secrets.h"
#include "ps/src/tcp/reactor.h"

// How a connection begins: with records of a fixed size, by which each side proves that it has the
// token. docs/wire.md has their bytes. Without a token, each side accepts only a process of its own
// user on its own host.

namespace gradsum::ps {

struct Credentials {
  /// Empty for none.
  std::string token{};
  std::shared_ptr<Tls> tls{};
};

/// The caller's first record.
struct Knock {
  std::uint32_t magic = 0;
  std::uint16_t version = 0;
  std::uint16_t tls = 0;
  /// Among those of the server that is called.
  std::uint32_t shard = 0;
  std::uint32_t worker = 0;
  Digest nonce{};
};

/// What a server says about itself.
struct ServerFacts {
  /// Random, so that workers can tell whether two addresses lead to one server.
  std::uint64_t id = 0;
  std::uint32_t shards = 1;
  std::uint32_t has_token = 0;
};

/// How long the steps of joining a job may take, together.
class Deadline {
 public:
  Deadline(std::chrono::milliseconds timeout, std::function<bool()> interrupted);

  /// Runs the reactor until `done`. Throws Error, naming what was `awaited`, when the time is up or
  /// the caller is interrupted.
  void wait(Reactor& reactor, const std::string& awaited, const std::function<bool()>& done);
  /// Starts the time again, because a server has said that it is alive and will soon be free.
  void renew() { start_ = Clock::now(); }

 private:
  std::chrono::milliseconds timeout_;
  std::function<bool()> interrupted_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point asked_ = start_;
};

struct Dialled {
  std::shared_ptr<Stream> stream;
  ServerFacts server;
};

/// The caller's side of a handshake. `trouble` is empty on success. If the subscription ends first,
/// the stream is closed.
[[nodiscard]] Subscription shake_hands(
    std::shared_ptr<Stream> stream, const Address& address, const Credentials& credentials,
    int shard, int worker, std::function<void(const Dialled&, const std::string& trouble)> done);

/// Calls a shard, again and again until something listens there, and shakes hands. Throws Error.
Dialled dial(Reactor& reactor, const Address& address, const Credentials& credentials, int shard,
             int worker, Deadline& deadline);

struct GateOptions {
  Credentials credentials{};
  ServerFacts server{};
  std::chrono::milliseconds handshake_timeout{10'000};
  /// Gets a line for the operator when another user is refused.
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  /// Callers that knock as readers may prove this in place of the token. Empty for none.
  std::string read_token{};
};

/// The called side, on one reactor. It has two stages, so that between them a connection can move
/// to the thread of its shard. A caller that is slow or wrong in either is disconnected.
class Gate {
 public:
  using Knocked = std::function<void(std::shared_ptr<Stream>, const Knock&)>;

  Gate(Reactor& reactor, GateOptions options);

  /// Listens, and takes every caller through both stages. Throws Error.
  Reactor::Listener listen(const Address& address, const Knocked& admitted);
  /// Drops the callers that are halfway, so that the reactor may go on without the gate.
  void close();
  /// Calls `knocked` if the caller speaks this protocol and asks for a shard that exists.
  void read_knock(std::shared_ptr<Stream> stream, Knocked knocked);
  /// Calls `admitted` if the caller proves the token or, where there is none, is of this user.
  void challenge(std::shared_ptr<Stream> stream, const Knock& knock, Knocked admitted);

 private:
  struct Caller;
  std::shared_ptr<Caller> enter(std::shared_ptr<Stream> stream);
  void check_proof(const std::shared_ptr<Caller>& caller, const Knocked& admitted) const;

  Reactor& reactor_;
  GateOptions options_;
  /// Oldest first.
  std::deque<std::weak_ptr<Caller>> callers_;
  /// The reason for the latest refusal that was logged.
  std::string last_distrust_;
};

}  // namespace gradsum::ps
