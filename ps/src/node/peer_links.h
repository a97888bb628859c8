#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ps/src/node/node.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

/// One worker's TCP connections to the others, for collectives where there is no MPI. Two workers
/// connect when they first have something for each other.
///
/// Each listens behind a random secret of its own, which the others learn through the first shard.
/// So only a worker that the servers have let into the job gets in.
class PeerLinks {
 public:
  struct Options {
    int worker = 0;
    /// The address to listen on.
    std::string host{};
    /// The job's own, which may be empty.
    std::string token{};
    bool encrypted = false;
  };
  struct Transfer {
    int worker = 0;
    std::span<std::byte> bytes{};
  };

  /// `node` and the `reactor` of its transport outlive it.
  PeerLinks(Node& node, Reactor& reactor, BufferPool buffers, Options options)
      : node_(node),
        reactor_(reactor),
        buffers_(std::move(buffers)),
        options_(std::move(options)) {}
  PeerLinks(const PeerLinks&) = delete;
  PeerLinks& operator=(const PeerLinks&) = delete;
  ~PeerLinks();

  /// Starts to listen, and returns what the others need to call. Throws Error.
  std::string listen();
  /// Takes what listen() has returned on `worker`.
  void introduce(int worker, std::string_view contact);
  const std::string& host_of(int worker) const { return peers_.at(worker).address.host; }

  /// Runs all transfers at once. Between two workers, sends and receives pair up in order. Any
  /// trouble fails the job, and then too the memory is the caller's again.
  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives);

 private:
  struct Peer {
    Address address{};
    std::string secret{};
    std::shared_ptr<Connection> connection{};
    /// What has arrived and was not asked for yet.
    std::deque<Bytes> inbox{};
    /// In the exchange that is under way: what waits for a connection, and what is still to fill.
    std::deque<std::span<std::byte>> unsent{};
    std::deque<std::span<std::byte>> unfilled{};
    /// Why the connection has ended, if it has.
    std::optional<std::string> trouble{};
  };

  Credentials credentials_for(const std::string& secret) const;
  void call_if_due(int worker);
  void adopt(int worker, std::shared_ptr<Stream> stream);
  /// Returns whether all that `worker` has to do with the exchange is done.
  bool advance(int worker);
  void complete(std::vector<int> open);

  Node& node_;
  Reactor& reactor_;
  BufferPool buffers_;
  Options options_;
  std::optional<Gate> gate_;
  Subscription listener_;
  std::map<int, Peer> peers_;
};

}  // namespace gradsum::ps
