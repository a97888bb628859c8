#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ps/src/net/transport.h"
#include "ps/src/protocol/consistency.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/control.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

struct JoinOptions {
  /// "host:port"
  std::vector<std::string> servers{};
  Credentials credentials{};
  std::string name{};
  int worker = 0;
  int workers = 1;
  Consistency consistency{};
  /// 0 for a job that any fault ends.
  int replicas = 0;
  bool drops_workers = false;
  std::chrono::milliseconds timeout{};
};

/// A replica of a shard, with which hands have been shaken.
struct Destination {
  /// What errors call its server.
  std::string name;
  control::Join request;
  std::shared_ptr<Stream> stream;
};

/// Calls every replica of every shard of some standalone servers, and returns them by shard and
/// then replica. Throws Error.
std::vector<Destination> dial_servers(Reactor& reactor, const JoinOptions& options,
                                      Patience& patience);

/// Gets a connection as soon as it is welcomed, and must give it handlers.
using Seated = std::function<void(const Destination&, std::shared_ptr<Connection>)>;

/// Waits for the job's turn at each, but not for the other workers. `transport`, which runs on
/// `reactor`, tells if the job fails meanwhile. Throws Error.
void take_seats(Reactor& reactor, const BufferPool& buffers, Transport& transport,
                std::vector<Destination>& destinations, Patience& patience, const Seated& seated);

}  // namespace gradsum::ps
