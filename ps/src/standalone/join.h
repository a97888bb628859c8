#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gradsum/ps/consistency.h>
#include "ps/src/node/transport.h"
#include "ps/src/protocol/control.h"
#include "ps/src/tcp/connection.h"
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
  int replicas = 1;
  bool drops_workers = false;
  std::chrono::milliseconds timeout{};
  std::shared_ptr<SharedMemory> memory = std::make_shared<SharedMemory>(false, nullptr);
};

/// A replica of a shard.
struct Destination {
  /// What errors call its server.
  std::string name;
  Address address;
  std::uint64_t server_id = 0;
  /// Among that server's shards.
  int thread = 0;
  control::Join request;
};

/// Asks some standalone servers for their shards, and returns every replica of each, by shard and
/// then replica. Throws Error.
std::vector<Destination> find_destinations(Reactor& reactor, const JoinOptions& options,
                                           Deadline& deadline);

/// Gets a connection as soon as it is welcomed, and must give it handlers.
using Seated = std::function<void(const Destination&, std::shared_ptr<Connection>)>;

/// Calls each and waits for the job's turn there, but not for the other workers. `transport`, which
/// runs on `reactor`, tells if the job fails meanwhile. Throws Error.
void take_seats(Reactor& reactor, const BufferPool& buffers, MessageTransport& transport,
                const JoinOptions& options, std::vector<Destination>& destinations,
                Deadline& deadline, const Seated& seated);

}  // namespace gradsum::ps
