#include "ps/src/standalone/final_saver.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace gradsum::ps {

using std::chrono::milliseconds;

FinalSaver::FinalSaver(Session& session, std::function<void()> done) : done_(std::move(done)) {
  // Another server may take stopping_time to see the job's last workers go.
  const milliseconds idle_max =
      std::clamp<milliseconds>(milliseconds(session.job().timeout_ms),
                               stopping_time + std::chrono::seconds(2), std::chrono::seconds(15));
  for (const Session::Copy& copy : session.copies()) {
    saves_.emplace_back(*copy.shard,
                        FinalSave::Options{.backup = copy.backup, .idle_max = idle_max});
  }
}

void FinalSaver::start() {
  thread_ = std::jthread([this] {
    run();
    for (FinalSave& save : saves_) save.shard().finish_save();
    done_();
  });
}

void FinalSaver::run() {
  using enum FinalSave::Outcome::State;
  const bool is_retry = std::exchange(outcome_, {}).state >= unreadable;
  std::vector<FinalSave*> open;
  for (FinalSave& save : saves_) open.push_back(&save);
  const auto ends = [&](FinalSave* save) {
    const std::uint64_t disk_failures = save->shard().catalog().disk_failures();
    std::optional<FinalSave::Outcome> outcome;
    try {
      outcome = save->advance(Clock::now());
    } catch (const std::exception& error) {
      const bool cannot_read = save->shard().catalog().disk_failures() > disk_failures;
      outcome = {is_retry && cannot_read ? unreadable : unwritten,
                 fmt::format("its tables are not saved: {}", error.what())};
    }
    if (outcome && outcome->state > outcome_.state) outcome_ = *outcome;
    return outcome.has_value();
  };
  for (milliseconds pause(1);; pause = std::min(pause + milliseconds(1), milliseconds(50))) {
    std::erase_if(open, ends);
    if (open.empty()) return;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace gradsum::ps
