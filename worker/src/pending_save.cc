#include "worker/src/pending_save.h"

#include <gradsum/worker/checkpoint.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "worker/src/progress_notes.h"
#include "worker/src/saves.h"

namespace gradsum {
namespace detail {
namespace {

/// A shard that refuses, as one without a folder does, has failed the save.
ps::SaveState save_state_of(const ps::Call& call, int shard) {
  if (const auto* refused = std::get_if<ps::Refused>(&call.replies[shard]))
    return {.failure = refused->reason};
  return answer_of<ps::SaveState>(call, shard);
}

std::shared_ptr<const ps::Call> ask_about_save(Job& job, ps::Client::Outbox requests) {
  std::shared_ptr<const ps::Call> call = job.node().start("save", std::move(requests), 0);
  job.node().wait(*call);
  return call;
}

}  // namespace

std::shared_ptr<Job> PendingSave::job() const {
  std::shared_ptr<Job> job = job_.lock();
  if (!job) throw Error("save: its job has ended", Error::Kind::job_failed);
  return job;
}

void PendingSave::start(Job& job, const ps::WritePart& request) {
  background_ = request.background;
  ps::WritePart others = request;
  others.held_by_workers.clear();
  take(job, *ask_about_save(job, job.to_each_shard([&](int shard) {
         return ps::CheckpointRequest(shard == 0 ? request : others);
       })));
}

bool PendingSave::poll(Job& job) {
  const ps::CheckpointRequest request = ps::FollowSave{facts_.id, others_done_};
  if (!is_over()) take(job, *ask_about_save(job, job.to_all_shards(request)));
  return is_over();
}

void PendingSave::take(Job& job, const ps::Call& call) {
  others_done_ = true;
  extents_.clear();
  for (int shard = 0; shard < job.shards(); ++shard) {
    ps::SaveState state = save_state_of(call, shard);
    if (shard == 0 && state.done) return succeed(job, state);
    if (state.failure) {
      const std::string where = "; refused by ";
      if (job.standalone() && !state.lost && state.failure->find(where) == std::string::npos)
        *state.failure += where + job.node().shard_name(shard);
      return abandon(job, std::move(state));
    }
    others_done_ = others_done_ && (shard == 0 || state.done);
    extents_.push_back(state.extent);
  }
}

// The first shard comes last, so that nothing is written after it has cleared up.
void PendingSave::abandon(Job& job, ps::SaveState failed) {
  const ps::CheckpointRequest request =
      ps::AbandonSave{facts_.id, failed.failure.value(), failed.lost};
  ps::Client::Outbox others = job.to_all_shards(request);
  others.erase(others.begin());
  ask_about_save(job, std::move(others));
  const ps::SaveState first =
      save_state_of(*ask_about_save(job, {{.peer = 0, .body = request}}), 0);
  first.done ? succeed(job, first) : conclude(std::move(failed));
}

void PendingSave::succeed(Job& job, const ps::SaveState& first) {
  if (facts_.leads && !first.warning.empty()) job.node().log("save: " + first.warning);
  if (!facts_.periodic) {
    if (!background_) job.ask_all("save", ps::SaveBegun{});
    job.ask_all("save", ps::Saved{facts_.has_metadata});
    job.saves().note_checkpoint(facts_.step, facts_.folder);
  }
  conclude(first);
}

void PendingSave::wait(Job& job, const std::function<void()>& between) {
  ps::Node& node = job.node();
  ProgressNotes notes(node, "save: writing");
  const ps::Clock::time_point begun = node.now();
  ps::Clock::time_point moved = begun;
  for (std::uint64_t bytes_before = 0; !poll(job);) {
    std::uint64_t bytes = 0;
    for (const ps::Extent& each : extents_) bytes += each.bytes;
    if (std::exchange(bytes_before, bytes) != bytes || !background_) moved = node.now();
    if (node.now() - moved > node.timeout())
      return abandon(
          job, {.failure = fmt::format("nothing was written for {} ms", node.timeout().count())});
    if (facts_.leads) notes.note(extents_);
    if (between) {
      between();
      continue;
    }
    const ps::Clock::duration pause = std::clamp<ps::Clock::duration>(
        (node.now() - begun) / 8, std::chrono::microseconds(200), std::chrono::milliseconds(10));
    // Waiting for messages spins at first, and would take a processor from the writer.
    if (job.embedded()) std::this_thread::sleep_for(pause);
    node.wait_until([&](ps::Clock::duration waited) { return job.embedded() || waited >= pause; });
  }
}

}  // namespace detail

Saving::Saving(std::shared_ptr<detail::PendingSave> save) : save_(std::move(save)) {}

std::int64_t Saving::step() const { return static_cast<std::int64_t>(save_->facts().step); }

bool Saving::done() const { return save_->is_over() || save_->poll(*save_->job()); }

void Saving::get() const {
  if (!save_->is_over()) save_->wait(*save_->job());
  const ps::SaveState* failed = save_->failure();
  if (failed == nullptr) return;
  save_->note_reported();
  fail("save: {}", failed->failure.value());
}

}  // namespace gradsum
