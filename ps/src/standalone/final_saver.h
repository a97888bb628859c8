#pragma once

#include <deque>
#include <functional>
#include <thread>

#include "ps/src/replication/session.h"
#include "ps/src/standalone/final_save.h"

namespace gradsum::ps {

/// Saves what one thread of a server holds of a job that has ended. It works on a thread of its
/// own, so that the server goes on answering callers.
class FinalSaver {
 public:
  /// `session` is closed, and outlives it. `done` is called on the saver's thread after each try.
  FinalSaver(Session& session, std::function<void()> done);

  /// Starts a try: the first, or another after one that has lost something.
  void start();
  /// After `done`: waits for the thread. The rest is for the time from then until the next start().
  void finish() { thread_ = {}; }
  bool running() const { return thread_.joinable(); }

  /// The worst of its replicas'. Its sentence may be empty.
  const FinalSave::Outcome& outcome() const { return outcome_; }
  bool has_lost() const { return outcome_.state > FinalSave::Outcome::State::whole; }

 private:
  void run();

  std::deque<FinalSave> saves_;
  std::function<void()> done_;
  FinalSave::Outcome outcome_;
  std::jthread thread_;
};

}  // namespace gradsum::ps
