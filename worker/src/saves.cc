#include "worker/src/saves.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "worker/src/checkpoint.h"
#include "worker/src/checkpoint_leader.h"
#include "worker/src/gpu/gpu_step.h"
#include "worker/src/replicated_parameter.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

void validate(const SaveOptions& options) {
  if (options.keep < 1) fail("save: expected keep of at least 1, got {}", options.keep);
  if (options.metadata.size() > ps::metadata_bytes_max) {
    fail("save: expected at most {} bytes of metadata, got {}", ps::metadata_bytes_max,
         options.metadata.size());
  }
  ps::require_utf8(options.metadata, "save: the metadata");
}

/// The replicated parameters, and `rates`, which are set but not yet sent.
std::vector<ps::HeldByWorkers> held_by_workers(const Job& job,
                                               std::span<const std::optional<double>> rates) {
  std::vector<ps::HeldByWorkers> held;
  for (std::uint32_t table = 0; table < job.variables().size(); ++table) {
    const std::optional<double> rate = rates.empty() ? std::nullopt : rates[table];
    if (const ReplicatedParameter* replica = job.variables()[table]->replica()) {
      held.push_back({table, rate.value_or(ps::lr_of(replica->options.optimizer)),
                      replica->optimizer_steps, share(replica->storage.to(Device()))});
    } else if (rate) {
      held.push_back({table, rate});
    }
  }
  return held;
}

/// Waits a little for another job's save to the folder, and is then refused.
ps::SaveOpened lock_and_open(Job& job, Leader& leader, const ps::OpenSave& request) {
  using std::chrono::milliseconds;
  constexpr milliseconds pause(25);
  for (milliseconds left = std::min(job.node().timeout(), milliseconds(5000));; left -= pause) {
    auto opened = leader.ask<ps::SaveOpened>(request);
    if (!opened.busy) return opened;
    if (left <= milliseconds()) fail("another job is saving to {:?}", request.folder);
    job.node().wait_until([&](ps::Clock::duration waited) { return waited >= pause; });
  }
}

/// The leader's part: all of a save, or the start of one in the background. It is a full one if an
/// increment would rest on damaged files, and older checkpoints would be pruned for it.
void lead_save(Job& job, Leader& leader, ps::OpenSave opening, ps::WritePart writing,
               PendingSave::Facts facts) {
  while (true) {
    writing.plan = lock_and_open(job, leader, opening).plan;
    facts.id = writing.plan.id;
    PendingSave save(job.weak_from_this(), facts);
    save.start(job, writing);
    if (!writing.background) save.wait(job, [&] { leader.reassure(); });
    const ps::SaveState* failed = save.failure();
    if (failed == nullptr) break;
    if (!failed->base_damaged || !std::exchange(opening.incremental, false))
      throw Error(failed->failure.value());
    job.node().log("save: writing all rows, because " + failed->failure.value());
  }
  leader.announce(std::to_string(facts.id));
}

}  // namespace

std::shared_ptr<PendingSave> Saves::save(const std::string& folder, const SaveOptions& options,
                                         bool background) {
  job_.finish_steps();
  finish();
  require_no_overflow(job_, true);
  PendingSave::Facts facts = {.folder = folder, .has_metadata = !options.metadata.empty()};
  const Group group(job_, "save", [&]() -> Group::Intent {
    facts.path = for_servers(job_, folder, "save");
    validate(options);
    return {
        .purpose = fmt::format("save{}({:?}, incremental={}, keep={})", background ? "_async" : "",
                               folder, options.incremental, options.keep),
        .count = static_cast<std::int64_t>(job_.steps()),
        .note = std::string(facts.has_metadata ? "m" : "") +
                (latest_ && latest_->is_reported() ? "r" : "")};
  });
  for (int member = 0; latest_ && member < group.size(); ++member) {
    if (group.note(member).ends_with('r')) latest_->note_reported();
  }
  facts.step = static_cast<std::uint64_t>(std::ranges::max(group.counts()));
  facts.has_metadata = group.note(0).starts_with('m');
  facts.leads = group.self() == 0;
  std::vector<std::optional<double>> rates;
  for (const std::shared_ptr<Variable>& variable : job_.variables())
    rates.push_back(variable->lr());
  rates = agreed_lrs(job_, rates);

  std::optional<std::string> refusal;
  try {
    facts.id = std::stoull(Leader::run(group, "save", [&](Leader& leader) {
      lead_save(
          job_, leader,
          {facts.path, options.incremental, static_cast<std::uint32_t>(options.keep), facts.step,
           ps::Array(std::vector(options.metadata.begin(), options.metadata.end()))},
          {facts.path, {}, held_by_workers(job_, rates), background}, facts);
      if (background) job_.ask_all("save", ps::SaveBegun{facts.has_metadata});
    }));
  } catch (const Error& error) {
    if (!background || error.kind() != Error::Kind::refused) throw;
    if (facts.leads) job_.node().log(error.what());
    refusal = std::string(error.what()).substr(sizeof "save:");
  }
  if (interval_) due_ = job_.node().now() + *interval_;
  if (!background) note_checkpoint(facts.step, folder);

  // A job with replicas outlives a server, and this save takes the lost one's place.
  const bool was_lost = latest_ && latest_->failure() != nullptr && latest_->failure()->lost;
  const std::optional<Error> earlier = take_failure("save");
  latest_ = background ? std::make_shared<PendingSave>(job_.weak_from_this(), facts) : nullptr;
  if (refusal) latest_->conclude({.failure = refusal});
  if (earlier && was_lost && facts.leads) job_.node().log(earlier->what());
  if (earlier && !was_lost) {
    fail("{}. This save {}", earlier->what(),
         refusal      ? "has failed too"
         : background ? "is under way"
                      : "is complete");
  }
  return latest_;
}

void Saves::finish() {
  if (periodic_) {
    job_.finish_steps();
    periodic_->wait(job_);
    report_periodic();
  }
  if (latest_) latest_->wait(job_);
}

void Saves::finish_together() {
  finish();
  if (interval_) Group(job_, "load", [] { return Group::Intent{"load"}; });
}

std::optional<Error> Saves::take_failure(const char* operation) {
  if (!latest_ || latest_->failure() == nullptr || latest_->is_reported()) return std::nullopt;
  latest_->note_reported();
  return Error(fmt::format("{}: the save_async of step {} to {:?} has failed: {}", operation,
                           latest_->facts().step, latest_->facts().folder,
                           latest_->failure()->failure.value()));
}

void Saves::require_no_failure_in(const std::string& path) {
  const auto normal = [](const std::string& each) {
    return (std::filesystem::path(each) / "").lexically_normal();
  };
  if (!latest_ || normal(latest_->facts().path) != normal(path)) return;
  if (const std::optional<Error> failure = take_failure("load")) throw Error(*failure);
}

void Saves::note_checkpoint(std::uint64_t step, const std::string& folder) const {
  job_.node().note_checkpoint(
      fmt::format("that of step {} in {:?}{}", step, folder,
                  interval_ ? ", or a periodic one in the servers' folder" : ""));
}

void Saves::set_interval(std::chrono::milliseconds interval) {
  if (interval.count() == 0 || (interval_ && *interval_ <= interval)) return;
  if (!std::exchange(interval_, interval))
    job_.node().note_checkpoint("the latest periodic one in the servers' folder, if there is any");
  due_ = job_.node().now() + interval;
}

void Saves::before_step() {
  if (!interval_ || job_.node().now() < due_) return;
  const ps::Clock::time_point now = job_.node().now();
  due_ = now + *interval_ / 8;
  if ((latest_ && !latest_->poll(job_)) || (periodic_ && !periodic_->poll(job_))) return;
  if (periodic_) {
    if (periodic_->failure() == nullptr) due_ = periodic_begun_ + *interval_;
    report_periodic();
    if (now < due_) return;
  }
  periodic_begun_ = now;
  due_ = now + *interval_;
  try {
    begin_periodic();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::refused) throw;
    job_.node().log(fmt::format("the servers' periodic save has failed: {}", error.what()));
  }
}

void Saves::begin_periodic() {
  const ps::CheckpointRequest opening =
      ps::OpenSave{.folder = ".", .incremental = true, .periodic = true};
  const auto opened = job_.ask_one<ps::SaveOpened>("save", 0, opening);
  if (opened.busy) return;
  // It is looked at earlier, so that a failure does not cost a whole interval.
  due_ = periodic_begun_ + interval_.value() / 8;
  periodic_.emplace(job_.weak_from_this(),
                    PendingSave::Facts{.id = opened.plan.id, .periodic = true, .leads = true});
  periodic_->start(job_,
                   {".", opened.plan, held_by_workers(job_, {}), true, job_.steps(), kept_apart_});
}

void Saves::report_periodic() {
  if (const ps::SaveState* failed = periodic_.value().failure())
    job_.node().log("the servers' periodic save has failed: " + failed->failure.value());
  periodic_.reset();
}

}  // namespace gradsum::detail
