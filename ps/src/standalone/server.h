#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

class CounterRegistry;
class ReadCache;
class SpillDisk;

struct ServerOptions {
  Address address{"127.0.0.1", 0};
  Credentials credentials{};
  /// A second token, which lets only readers in. Empty for none.
  std::string read_token{};
  int shards = 1;
  /// For each shard.
  int threads = 1;
  /// Where checkpoints go, or null.
  std::shared_ptr<FileSystem> files{};
  /// Whether a job's tables are saved to the top of `files` when it ends.
  bool saves_at_end = false;
  /// How often they are saved there before that, or 0.
  std::uint64_t save_interval_ms = 0;
  std::uint64_t frame_bytes_max = std::uint64_t{4} << 30;
  /// For the tables of all shards together.
  std::uint64_t memory_bytes_max = UINT64_MAX;
  /// Whether a push that would pass that limit is refused, at the cost of a round trip for each.
  bool reserves = false;
  /// Takes the rows for which that limit has no room, or is null.
  std::shared_ptr<SpillDisk> spill{};
  /// Whether rows go through shared memory to and from the workers of this host.
  bool shared_memory = true;
  /// For calling other servers, where this one requires TLS.
  std::shared_ptr<Tls> peer_tls{};
  /// Where the shards post their counters, or null.
  std::shared_ptr<CounterRegistry> registry{};
  /// Shares the reads of a load among its shards. The server sets it.
  std::shared_ptr<ReadCache> reads{};
  /// For each shard.
  int connections_max = 4096;
  std::int64_t handshake_timeout_ms = 10'000;
  /// Gets lines for the operator, from any thread.
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
  /// Called on a shard's thread when its part in a job is over, with the failure if there was one.
  std::function<void(const std::optional<std::string>&)> ended{};
};

/// With a new id for the server.
GateOptions gate_options(const ServerOptions& options);

class ServerThread;

/// Serves one job after another. Each shard has a thread, which also reads and writes that shard's
/// connections, so a request never changes threads. One more thread accepts them.
class Server {
 public:
  /// Throws Error if it cannot listen.
  explicit Server(ServerOptions options);
  ~Server();

  const Address& address() const { return listener_.address; }
  /// Hands a running job over to its other replicas or fails it, and saves the latest job's tables
  /// if there is a place for them. Returns false if what that job has trained is not kept whole.
  bool stop();

 private:
  ServerOptions options_;
  std::vector<std::unique_ptr<ServerThread>> threads_;
  Reactor reactor_;
  std::unique_ptr<Gate> gate_;
  Reactor::Listener listener_;
  std::jthread door_;
};

}  // namespace gradsum::ps
