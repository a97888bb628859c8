#include "ps/src/shard/steps.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

void Steps::check(int worker, const Step& step, bool leaving) const {
  coordinator_.require_turn(worker, leaving ? 0 : step.consistency.slack);
  if (state_.consistency && step.consistency != *state_.consistency) {
    fail("the workers disagree: worker {} has consistency {}, but worker {} has {}",
         state_.first_to_step, to_string(*state_.consistency), worker, to_string(step.consistency));
  }
  if (step.consistency.slack > (step.consistency.async ? 0 : slack_max))
    fail("step: a slack of {} is out of range", step.consistency.slack);
  if (step.number != members_[worker].steps)
    fail("step: expected number {}, got {}", members_[worker].steps, step.number);
  catalog_.check(step);
}

std::optional<Reply> Steps::take(int worker, std::uint64_t call, Step step, bool leaving) {
  catalog_.complete(worker, step);
  check(worker, step, leaving);
  if (!state_.consistency) state_.first_to_step = worker;
  state_.consistency = step.consistency;
  WorkerState& sender = members_[worker];
  ++sender.steps;
  meter_.received(worker, step);

  if (!step.consistency.async && !leaving) {
    coordinator_.hold({worker, call, std::move(step)});
    sum_ahead(worker);
    return std::nullopt;
  }
  if (!step.consistency.async) {
    sender.last = std::move(step);
  } else if (!leaving || !step.updates.empty()) {
    const std::uint64_t clock = std::max(state_.applied, sender.steps);
    catalog_.release(worker, sender.steps);
    apply(std::array<const Step*, 1>{&step}, 1, clock);
    state_.applied = clock;
  }
  if (leaving) leave(worker);
  return applied();
}

void Steps::sum_ahead(int worker) {
  if (options_.workers == 1) return;
  const auto next_step = [](const Coordinator::Member& each) {
    return each.left           ? &each.last
           : each.held.empty() ? nullptr
                               : std::get_if<Step>(&each.held.front().body);
  };
  if (members_[worker].held.size() == 1) catalog_.index(*next_step(members_[worker]));
  for (; summed_ < options_.workers && next_step(members_[summed_]) != nullptr; ++summed_) {
    catalog_.add(members_[summed_].flushed);
    catalog_.add(*next_step(members_[summed_]));
  }
}

void Steps::stage(int worker, Stage stage) {
  catalog_.complete(worker, stage.step);
  check(worker, stage.step, stage.leaving);
  members_[worker].staged = std::move(stage);
}

std::optional<Reply> Steps::commit(int worker, std::uint64_t call) {
  std::optional<Stage> stage = std::exchange(members_[worker].staged, std::nullopt);
  if (!stage) fail("step: worker {} has staged none", worker);
  return take(worker, call, std::move(stage->step), stage->leaving);
}

std::optional<Reply> Steps::flush(int worker, std::uint64_t call, Flush flush) {
  const Step gradients = {.updates = std::move(flush.updates)};
  coordinator_.require_turn(worker, 0);
  catalog_.check(gradients);
  Updates& waiting = members_[worker].flushed.updates;
  if (waiting.size() + gradients.updates.size() > tables_max)
    fail("flush: worker {} has {} flushes waiting already", worker, waiting.size());
  meter_.count_pushes(gradients);
  if (flush.when == Flush::When::now) {
    apply(std::array{&gradients}, state_.contributors, std::nullopt);
    return Done{};
  }
  waiting.insert(waiting.end(), gradients.updates.begin(), gradients.updates.end());
  if (flush.when == Flush::When::later) return Done{};
  coordinator_.hold({worker, call, Flush{.when = flush.when}});
  return std::nullopt;
}

void Steps::dismiss(const Dismiss& request) {
  WorkerState& dropped = coordinator_.member(request.worker);
  if (!dropped.expulsion) fail("drop: worker {} has not been expelled", request.worker);
  if (dropped.dismissed) return;
  if (request.steps > dropped.steps) commit(request.worker, 0);
  dropped.dismissed = true;
  dropped.staged.reset();
  coordinator_.drop_meeting(request.worker);
  release_dismissed();
}

void Steps::release_dismissed() {
  for (int worker = 0; worker < options_.workers; ++worker) {
    const Coordinator::Member& each = members_[worker];
    if (each.dismissed && !each.left && each.held.empty()) leave(worker);
  }
}

void Steps::leave(int worker) {
  coordinator_.note_left(worker);
  meter_.left(worker);
  const WorkerState& gone = members_[worker];
  if (gone.last.updates.empty() && gone.flushed.updates.empty())
    catalog_.release(worker, UINT64_MAX);
}

Done Steps::apply_round(const Coordinator::Round& round) {
  RecycledVector<const Step*> steps;
  int workers = static_cast<int>(round.size());
  auto request = round.begin();
  for (int worker = 0; worker < options_.workers; ++worker) {
    const WorkerState& each = members_[worker];
    if (!each.flushed.updates.empty()) steps.push_back(&each.flushed);
    steps.push_back(each.left ? &each.last : &std::get<Step>(request++->body));
    workers += std::ranges::any_of(each.last.updates, &Update::pushed) ? 1 : 0;
    catalog_.release(worker, each.left ? UINT64_MAX : state_.applied + 1);
  }
  state_.contributors = std::max(workers, 1);
  apply(steps, workers, state_.applied + 1);
  for (WorkerState& each : members_) each.last = each.flushed = {};
  ++state_.applied;
  summed_ = 0;
  return applied();
}

void Steps::apply_flushed() {
  RecycledVector<const Step*> flushes;
  for (const WorkerState& each : members_) {
    if (!each.flushed.updates.empty()) flushes.push_back(&each.flushed);
  }
  if (!flushes.empty()) apply(flushes, state_.contributors, std::nullopt);
  for (WorkerState& each : members_) each.flushed = {};
}

void Steps::apply_last() {
  // Pushes that have only followed a save, and no step, are the half of one that was broken off.
  const History& history = archivist_.history();
  const bool ends_with_save = history.has_saved && history.revision == history.saved_revision;
  const auto has_more = [](const WorkerState& each) { return !each.last.updates.empty(); };
  if (ends_with_save || std::ranges::none_of(members_, has_more)) return apply_flushed();
  apply_round({});
}

void Steps::apply(std::span<const Step* const> steps, int workers,
                  std::optional<std::uint64_t> clock) {
  try {
    archivist_.note_change();
    const Meter::Time start = meter_.now();
    catalog_.apply(steps, workers, clock);
    meter_.applied(start, !clock);
  } catch (const std::exception& error) {
    torn_step_ = torn_step_.value_or(state_.applied);
    coordinator_.fail(fmt::format("server {} could not apply step {}: {}", options_.shard,
                                  state_.applied, error.what()));
  }
}

void Steps::require_unused(std::uint32_t table) const {
  const auto uses = [&](const Step& step) {
    return std::ranges::any_of(step.updates,
                               [&](const Update& each) { return each.table >= table; });
  };
  const auto holds = [&](const Envelope<Request>& request) {
    const auto* step = std::get_if<Step>(&request.body);
    return step != nullptr && uses(*step);
  };
  for (const Coordinator::Member& each : members_) {
    if (uses(each.last) || uses(each.flushed) || std::ranges::any_of(each.held, holds))
      fail("declare: table number {} is in use", table);
  }
}

void Steps::restart(std::uint64_t step) {
  state_.applied = step;
  torn_step_.reset();
  for (WorkerState& each : members_) {
    each.steps = step;
    each.last = each.flushed = {};
  }
}

void Steps::set_state(const StepsState& state) {
  state_ = state;
  state_.contributors = std::max(state.contributors, 1);
}

}  // namespace gradsum::ps
