#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "ps/src/protocol/signal.h"

namespace gradsum::ps {

/// One end of a connection to or from a replica. It is all that a Session and a Router know of a
/// network, so the simulator runs them as they are. No call waits, or calls a handler.
class Link {
 public:
  enum class Cause : std::uint8_t {
    /// The peer has hung up, fallen silent or not answered.
    lost,
    /// It has answered a call, and the handshake has failed or it has turned the caller away.
    refused,
    /// It has sent what is no signal, or one that `signal` has thrown at.
    bad_signal,
    /// This process has had no memory for what it sent.
    out_of_memory,
  };
  struct Handlers {
    /// A call() has succeeded.
    std::function<void()> connected;
    std::function<void(Signal)> signal;
    /// Also when a call() fails. `trouble` is empty if the peer has said goodbye. A last send()
    /// from here may still arrive.
    std::function<void(const std::string& trouble, Cause cause)> ended;
  };

  virtual ~Link() = default;

  void listen(Handlers handlers) { handlers_ = std::move(handlers); }
  /// Only for the calling end. It does nothing while it is connected or calling.
  virtual void call() = 0;
  virtual bool connected() const = 0;
  /// Dropped unless it is connected.
  virtual void send(const Signal& signal) = 0;
  virtual void hang_up() = 0;
  /// Whether something that was sent has yet to leave.
  virtual bool writing() const { return false; }
  /// Whether the peer has sent or taken bytes since the last time that this was asked.
  virtual bool moved() { return false; }
  /// For messages.
  virtual std::string peer() const = 0;

 protected:
  const Handlers& handlers() const { return handlers_; }

 private:
  Handlers handlers_;
};

/// The failure when `who` has had no memory for a message `from` a peer. `trouble` is the link's.
inline std::string starvation(const std::string& who, const std::string& trouble,
                              const std::string& from) {
  return who + " ran " + trouble + " from " + from;
}

}  // namespace gradsum::ps
