#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "ps/src/replication/session.h"
#include "ps/src/standalone/final_save.h"

namespace gradsum::ps {

/// Saves what one thread of a server holds of a job that has ended. It works on a thread of its
/// own, so that the server goes on answering callers.
class FinalSaver {
 public:
  enum class Result : std::uint8_t {
    /// The job had trained nothing, or had saved it all itself.
    needless,
    kept,
    /// These rows are on the disk, but not in a whole checkpoint.
    incomplete,
    /// They are nowhere but in memory.
    unwritten,
  };

  /// `session` is closed, and outlives it. `done` is called on the saver's thread after each try.
  FinalSaver(Session& session, std::function<void()> done);

  /// Starts a try: the first, or another after one that is not kept.
  void start();
  /// After `done`: waits for the thread. The rest is for the time from then until the next start().
  void finish() { thread_ = {}; }
  bool running() const { return thread_.joinable(); }

  Result result() const { return result_; }
  /// What has become of the job, or why it could not be written. It may be empty.
  const std::string& sentence() const { return sentence_; }

 private:
  void run();
  void note(Result result, const std::string& sentence);

  std::deque<FinalSave> saves_;
  std::function<void()> done_;
  Result result_ = Result::needless;
  std::string sentence_;
  std::jthread thread_;
};

}  // namespace gradsum::ps
