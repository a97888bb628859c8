#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ps/src/node/transport.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

/// One connection for each pair of worker and shard. The thread that calls does the reading and
/// writing. A connection that breaks arrives as an Abort that names its peer.
class TcpTransport final : public MessageTransport {
 public:
  /// Messages between `worker` and `shard`, which are this process's or negative, stay inside it.
  TcpTransport(BufferPool buffers, std::shared_ptr<SharedMemory> memory, int worker, int shard);
  ~TcpTransport() override;

  /// Lets `workers` workers call this process's shard, on a port of the system's choice. They are
  /// admitted inside receive(), pause() and the waits of dial().
  Address listen(const std::string& host, const std::string& token, int workers);
  Reactor& reactor() { return reactor_; }
  std::shared_ptr<Connection> wrap(std::shared_ptr<Stream> stream);
  /// Errors call the shard `name`.
  void add_shard(int shard, std::shared_ptr<Connection> connection, const std::string& name);
  /// Advances transfers and handshakes, and keeps the messages for receive().
  void poll() { reactor_.poll(); }
  /// From now on, a worker from which this process's shard hears nothing for `timeout` is lost.
  void expect_heartbeats(Clock::duration timeout);
  /// Says goodbye to the workers of this process's shard, after what has been sent to them.
  void hang_up_on_workers();
  /// Whether every shard of another process has hung up, and all messages have been received.
  bool ended() const;

  void send(Message message) override;
  std::optional<Message> receive() override;
  bool busy() const override;
  std::uint64_t progress() const override { return reactor_.callbacks(); }
  void pause(Backoff& backoff) override;
  FrameCounts frames() const override { return frames_; }

 private:
  using Connections = std::vector<std::shared_ptr<Connection>>;

  template <class Body>
  void add(Connections& connections, int peer, std::shared_ptr<Connection> connection,
           const std::string& name);

  Reactor reactor_;
  BufferPool buffers_;
  std::shared_ptr<SharedMemory> memory_;
  int worker_;
  int shard_;
  std::optional<Gate> gate_;
  Subscription listener_;
  Connections shards_;
  Connections workers_;
  RecycledDeque<Message> inbox_;
  LocalTransport local_;
  FrameCounts frames_;
};

}  // namespace gradsum::ps
