#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "ps/src/reading/follower.h"
#include "ps/src/standalone/reader_seats.h"

namespace gradsum::ps {

/// Serves a folder's latest checkpoint to readers, and holds no job. One thread answers, and
/// another follows the folder.
class FolderServer {
 public:
  /// Throws Error if it cannot listen.
  FolderServer(ServerOptions options, const std::string& folder);

  const Address& address() const { return listener_.address; }

 private:
  void ask(const std::shared_ptr<Respond>& reader, Query query);

  ServerOptions options_;
  Mirror mirror_;
  Follower follower_;
  std::mutex mutex_;
  /// Why the mirror is empty. There is none while the follower is reading.
  std::string trouble_;
  Reactor reactor_;
  Gate gate_;
  ReaderSeats seats_;
  Reactor::Listener listener_;
  std::jthread following_;
  std::jthread answering_;
};

}  // namespace gradsum::ps
