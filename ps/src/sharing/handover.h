#pragma once

#include "ps/src/system/secrets.h"
#include "ps/src/system/unshared_descriptor.h"

// How a descriptor goes from one process to another, which have a connection of another kind.

namespace gradsum::ps {

/// Where to fetch a descriptor: a local socket that has no file, and what its caller must say.
struct Invitation {
  Digest name{};
  Digest secret{};
};

/// The side that has the descriptor. No call waits, so each must come after the other side's.
class Giver {
 public:
  /// Listens. Throws Error.
  Giver();

  const Invitation& invitation() const { return invitation_; }
  /// Returns false if no caller has said the secret.
  bool admit();
  /// After admit(). Throws Error.
  void give(int descriptor) const;

 private:
  Invitation invitation_ = {random_digest(), random_digest()};
  UnsharedDescriptor listener_;
  UnsharedDescriptor caller_;
};

/// The side that wants it.
class Taker {
 public:
  /// Returns false if the giver is not on this host. Throws Error if there is no socket.
  bool call(const Invitation& invitation);
  /// Throws Error if none has been given.
  UnsharedDescriptor take();

 private:
  UnsharedDescriptor socket_;
};

}  // namespace gradsum::ps
