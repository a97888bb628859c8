#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/protocol/frame.h"
#include "ps/src/sharing/sharing.h"
#include "ps/src/tcp/reactor.h"

namespace gradsum::ps {

struct ConnectionLimits {
  /// A larger frame from the peer ends the connection before anything is allocated for it.
  std::uint64_t frame_bytes_max = UINT64_MAX;
  /// With more than this waiting to leave, nothing is read: a peer that does not take its replies
  /// cannot ask for more.
  std::size_t backlog_bytes_max = SIZE_MAX;
};

/// Frames over a stream. Arrays are written from where they lie, and all but the first few KiB are
/// read straight into the block that the frame then owns.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    /// If it throws, the connection ends with that trouble.
    std::function<void(Frame)> frame;
    /// Called once, with no trouble if the peer said goodbye. It may still send; then the
    /// connection closes.
    std::function<void(const std::string& trouble)> end;
  };

  /// `held` is released with the connection.
  Connection(Reactor& reactor, std::shared_ptr<Stream> stream, BufferPool buffers,
             ConnectionLimits limits = {}, std::shared_ptr<void> held = {});

  /// From now on, rows go through `memory` and the peer's own if both are on this host.
  void share(std::shared_ptr<SharedMemory> memory);
  /// Starts reading, or replaces the handlers. The owner calls close() before they dangle.
  void listen(Handlers handlers);
  /// Writes what the socket takes now, and the rest from the reactor. `held` is released when the
  /// frame has left. After close() or a failed write, the frame is dropped.
  void send(Frame frame, std::shared_ptr<void> held = {});
  /// Sends what is queued and a goodbye, and waits a few seconds in the reactor for the peer to do
  /// the same, because closing a socket with unread bytes may destroy those in flight. No handler
  /// is called again.
  void close();

  /// Closes it at once, so that it reads the memory of no queued frame again.
  void cut() { stream_->close(); }
  /// Ends the connection, as broken, if nothing arrives for about `timeout`. Time in which this
  /// thread is frozen or busy does not count.
  void expect_life(Clock::duration timeout);

  bool writing() const { return !queue_.empty(); }
  /// Whether both sides are done, after close().
  bool closed() const { return read_ended_ && queue_.empty(); }
  /// Whether the stream has ended or fallen silent, as against carrying a bad frame.
  bool broken() const { return read_ended_ || silent_checks_ >= checks_in_timeout; }
  /// Whether it has ended because this process has no memory for the peer's frame.
  bool starved() const { return starved_; }
  /// Bytes read and written so far.
  std::uint64_t traffic() const { return traffic_; }
  /// Of those, the ones that show the peer to be alive: all that were read, and those written after
  /// the socket had been full. A frozen peer's system takes small writes as before.
  std::uint64_t peer_traffic() const { return peer_traffic_; }
  std::string own_host() const { return stream_->own_host(); }
  std::string peer() const { return stream_->peer(); }

 private:
  static constexpr int checks_in_timeout = 16;

  struct Piece {
    Bytes bytes;
    /// The memory of `bytes`, if they are a frame's head.
    RecycledVector<std::byte> head{};
    std::shared_ptr<void> held{};
  };

  void write();
  void written(std::size_t bytes);

  /// Delivers what is complete, and then reads on.
  void advance();
  /// False if more bytes are needed.
  bool take_head();
  bool take_body();
  void deliver(Frame frame);
  void require_fits(std::size_t frame_bytes) const;
  void read();
  void end(const std::string& trouble);

  Reactor& reactor_;
  std::shared_ptr<Stream> stream_;
  BufferPool buffers_;
  ConnectionLimits limits_;
  std::shared_ptr<void> held_;
  /// Shared, so that a handler may replace itself.
  std::shared_ptr<const Handlers> handlers_;
  std::optional<Sharing> sharing_;
  Subscription closing_;
  std::uint64_t traffic_ = 0;
  std::uint64_t peer_traffic_ = 0;

  RecycledDeque<Piece> queue_;
  std::size_t backlog_bytes_ = 0;
  bool write_under_way_ = false;
  bool write_ended_ = false;

  /// Bytes `begin_` to `end_` have been read and not yet taken.
  std::vector<std::byte> staging_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<Head> head_;
  std::shared_ptr<std::byte> body_;
  std::size_t body_filled_ = 0;
  bool paused_ = false;
  bool read_ended_ = false;
  bool starved_ = false;
  Subscription life_check_;
  /// Since bytes last arrived.
  int silent_checks_ = 0;
};

/// Says goodbye on those that are not null, and waits up to a second for what is queued to arrive.
void hang_up(Reactor& reactor, std::vector<std::shared_ptr<Connection>> connections);

}  // namespace gradsum::ps
