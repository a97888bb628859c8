#include "worker/src/checkpoint_leader.h"

#include "worker/src/progress_notes.h"

namespace gradsum::detail {

Group Leader::meet(State state, const std::string& note) {
  return {job_, operation_, [&] {
            return Group::Intent{
                .purpose = operation_, .count = static_cast<std::int64_t>(state), .note = note};
          }};
}

// Only a primary knows of a save or a load, so after a failover it starts again.
void Leader::persist(const std::function<void(Leader&)>& direct) {
  while (true) {
    const std::uint64_t failovers = job_.node().failovers();
    try {
      return direct(*this);
    } catch (const Error&) {
      if (job_.node().failure() || job_.node().failovers() == failovers) throw;
    }
  }
}

std::string Leader::run(const Group& group, const char* operation,
                        const std::function<void(Leader&)>& direct) {
  Leader leader(group.job(), operation);
  State own = State::done;
  try {
    if (group.self() == 0) leader.persist(direct);
  } catch (const Error& error) {
    own = State::failed;
    leader.result_ = fmt::format("{}: {:.16384}", operation, error.what());
  }
  while (true) {
    const Group met = leader.meet(own, leader.result_);
    if (met.workers().front() != group.workers().front()) {
      fail("{}: worker {}, which led it, was dropped", operation, group.workers().front());
    }
    const auto state = static_cast<State>(met.counts().front());
    if (state == State::failed) throw Error(std::string(met.note(0)));
    if (state == State::done) return std::string(met.note(0));
  }
}

ps::Progress Leader::drive(const ps::CheckpointRequest& request, const char* activity) {
  ps::Client::Outbox requests = job_.to_all_shards(request);
  ProgressNotes notes(job_.node(), activity);
  std::vector<ps::Extent> extents(requests.size());
  ps::Progress last;
  while (!requests.empty()) {
    const std::shared_ptr<const ps::Call> call = job_.ask(operation_, requests);
    std::erase_if(requests, [&](const ps::Envelope<ps::Request>& asked) {
      const auto& progress = answer_of<ps::Progress>(*call, asked.peer);
      if (asked.peer == 0) last = progress;
      extents[asked.peer] = progress.extent;
      return progress.done;
    });
    for (ps::Envelope<ps::Request>& next : requests)
      next.body = ps::CheckpointRequest(ps::NextSlice{});
    if (!requests.empty()) notes.note(extents);
    reassure();
  }
  return last;
}

}  // namespace gradsum::detail
