#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "ps/src/protocol/control.h"
#include "ps/src/replication/link.h"
#include "ps/src/tcp/connection.h"
#include "ps/src/tcp/handshake.h"

namespace gradsum::ps {

/// Sends an Abort in place of a welcome, and closes.
void refuse(Connection& connection, const std::string& reason);
/// What a frame that came in place of a welcome says.
std::string refusal_in(const Frame& frame);

/// A Link over TCP.
class Line final : public Link {
 public:
  /// What the calling end needs to make the link again and again.
  struct Dialling {
    Credentials credentials{};
    int worker = 0;
    /// It says where the replica is.
    control::Join request{};
    /// Null for a link between replicas.
    std::shared_ptr<SharedMemory> memory{};
  };

  /// `connection` has just been welcomed, or is null. The called end has no `dialling`.
  Line(Reactor& reactor, BufferPool buffers, std::shared_ptr<Connection> connection,
       std::optional<Dialling> dialling = std::nullopt);
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line() override { hang_up(); }

  void call() override;
  bool connected() const override { return connection_ && !deadline_; }
  void send(const Signal& signal) override;
  void hang_up() override;
  bool writing() const override { return connection_ && connection_->writing(); }
  bool moved() override;
  std::string peer() const override { return connection_ ? connection_->peer() : ""; }
  /// Null unless it is connected or calling.
  const std::shared_ptr<Connection>& connection() const { return connection_; }

 private:
  void join(std::shared_ptr<Stream> stream, const control::Join& request);
  void listen_for_signals();
  void lose(const std::string& trouble, Cause cause = Cause::lost);

  Reactor& reactor_;
  BufferPool buffers_;
  std::shared_ptr<Connection> connection_;
  std::optional<Dialling> dialling_;
  /// These two are there while it calls.
  Subscription deadline_;
  Subscription stage_;
  std::uint64_t traffic_ = 0;
};

}  // namespace gradsum::ps
