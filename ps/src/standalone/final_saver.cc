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
    done_();
  });
}

void FinalSaver::run() {
  result_ = Result::needless;
  sentence_.clear();
  std::vector<FinalSave*> open;
  for (FinalSave& save : saves_) open.push_back(&save);
  const auto ends = [this](FinalSave* save) {
    using State = FinalSave::Outcome::State;
    try {
      const std::optional<FinalSave::Outcome> outcome = save->advance(Clock::now());
      if (outcome && outcome->state != State::needless) {
        note(outcome->state == State::whole ? Result::kept : Result::incomplete, outcome->sentence);
      }
      return outcome.has_value();
    } catch (const std::exception& error) {
      note(Result::unwritten, fmt::format("its tables are not saved: {}", error.what()));
      return true;
    }
  };
  for (milliseconds pause(1);; pause = std::min(pause + milliseconds(1), milliseconds(50))) {
    std::erase_if(open, ends);
    if (open.empty()) return;
    std::this_thread::sleep_for(pause);
  }
}

void FinalSaver::note(Result result, const std::string& sentence) {
  if (result <= result_) return;
  result_ = result;
  sentence_ = sentence;
}

}  // namespace gradsum::ps
