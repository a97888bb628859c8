#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "ps/src/protocol/message.h"
#include "ps/src/system/backoff.h"

namespace gradsum::ps {

struct FrameCounts {
  std::int64_t sent = 0;
  std::int64_t received = 0;
};

/// Moves messages between one process and the others of a job, in order for each pair. A request
/// goes to the shard that its envelope names, and a reply to the worker. Only pause()
/// blocks. For one thread at a time.
class MessageTransport {
 public:
  virtual ~MessageTransport() = default;

  /// Keeps the message's arrays alive until they have left.
  virtual void send(Message message) = 0;
  /// Advances transfers in both directions, and returns a message if one is complete. Throws Error
  /// naming the peer if its bytes are no message.
  virtual std::optional<Message> receive() = 0;
  /// Whether a transfer has begun and not ended, so that receive() should be called again soon.
  virtual bool busy() const = 0;
  /// Grows whenever some part of a transfer ends.
  virtual std::uint64_t progress() const { return 0; }
  /// Waits, for a few milliseconds at most, until receive() is worth calling again. A transport
  /// that cannot sleep until then uses `backoff`.
  virtual void pause(Backoff& backoff) { backoff.pause(busy()); }
  /// To and from other processes.
  virtual FrameCounts frames() const { return {}; }
  /// How often a shard has moved to its other replica.
  virtual std::uint64_t failovers() const { return 0; }
  /// The clock of all deadlines.
  virtual Clock::time_point now() const { return Clock::now(); }
};

/// Between a worker and the shard in its own process. Nothing is encoded or copied.
class LocalTransport final : public MessageTransport {
 public:
  void send(Message message) override { queue_.push_back(std::move(message)); }

  std::optional<Message> receive() override {
    if (queue_.empty()) return std::nullopt;
    Message message = std::move(queue_.front());
    queue_.pop_front();
    return message;
  }

  bool busy() const override { return !queue_.empty(); }

 private:
  RecycledDeque<Message> queue_;
};

}  // namespace gradsum::ps
