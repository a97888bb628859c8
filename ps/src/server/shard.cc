#include "ps/src/server/shard.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

/// What all workers must agree on in a held request.
std::string purpose_of(const Request& request) {
  if (const auto* declare = std::get_if<Declare>(&request)) return describe(declare->declaration);
  if (const auto* meet = std::get_if<Meet>(&request)) return meet->purpose;
  return std::holds_alternative<Flush>(request) ? "a collective" : "step";
}

std::string contrast(const Envelope<Request>& a, const Envelope<Request>& b) {
  return fmt::format("worker {} called {}, but worker {} called {}", a.peer, purpose_of(a.body),
                     b.peer, purpose_of(b.body));
}

Met list_members(const std::vector<Envelope<Request>>& requests) {
  std::vector<std::int32_t> workers;
  std::vector<std::int64_t> counts;
  for (const Envelope<Request>& request : requests) {
    workers.push_back(request.peer);
    counts.push_back(std::get<Meet>(request.body).count);
  }
  return {Array(std::move(workers)), Array(std::move(counts)),
          std::get<Meet>(requests[0].body).note};
}

/// Whether it has left something that is not applied yet.
bool has_gradients(const Standing& worker) {
  return !worker.last.updates.empty() || !worker.flushed.updates.empty();
}

}  // namespace

Shard::Shard(ShardOptions options)
    : options_(std::move(options)),
      catalog_(options_),
      archivist_(options_, catalog_),
      meter_(options_, catalog_),
      mailbox_(options_.workers),
      members_(static_cast<std::size_t>(options_.workers)),
      present_(options_.workers),
      contributors_(options_.workers) {}

void Shard::handle(Envelope<Request> request, Outbox& outbox) {
  if (failure_) return;
  if (const auto* failed = std::get_if<Abort>(&request.body)) return abort(failed->reason, outbox);
  if (request.peer >= 0 && request.peer < options_.workers) ++members_[request.peer].messages;
  if (std::holds_alternative<Heartbeat>(request.body)) return;
  Envelope<Reply> reply = {.peer = request.peer, .call = request.call};
  latest_ = request.peer;
  try {
    if (std::optional<Reply> body = accept(request, outbox)) {
      reply.body = std::move(*body);
      if (!failure_) outbox.push_back(std::move(reply));
    }
  } catch (const Error& error) {
    outbox.push_back({reply.peer, reply.call, Refused{error.what()}});
  }
  settle_all(outbox);
  meter_.handled();
}

void Shard::abort(const std::string& reason, Outbox& outbox) {
  if (failure_) return;
  failure_ = reason;
  for (int worker = 0; worker < options_.workers; ++worker) {
    outbox.push_back({.peer = worker, .body = Abort{reason}});
  }
}

int Shard::leader() const {
  const auto first = std::ranges::find_if(
      members_, [](const Member& each) { return !each.left && !each.expulsion; });
  return first == members_.end() ? -1 : static_cast<int>(first - members_.begin());
}

Shard::Member& Shard::member(int worker) {
  if (worker < 0 || worker >= options_.workers) fail("shard: worker {} is not in the job", worker);
  return members_[worker];
}

std::optional<Reply> Shard::accept(Envelope<Request>& request, Outbox& outbox) {
  Member& sender = member(request.peer);
  if (sender.expulsion) return Lost{request.peer, *sender.expulsion};
  // These two may come from a worker that has left, since there may be no other.
  if (const auto* expel = std::get_if<Expel>(&request.body)) {
    Member& expelled = member(expel->worker);
    if (!expelled.expulsion) expelled.expulsion = expel->reason;
    return Expelled{expelled.steps};
  }
  if (const auto* order = std::get_if<Dismiss>(&request.body)) {
    dismiss(*order, outbox);
    return Done{};
  }
  if (sender.left) fail("shard: worker {} is not in the job", request.peer);
  if (std::optional<Reply> reply = serve(request, outbox)) return reply;

  if (Mailbox::takes(request.body)) {
    if (const int partner = Mailbox::partner_in(request.body); member(partner).dismissed) {
      fail("collective: worker {} was dropped in the middle of it", partner);
    }
    mailbox_.handle(std::move(request), outbox);
  } else if (auto* stage = std::get_if<Stage>(&request.body)) {
    check_turn(request.peer, &stage->step, stage->leaving);
    sender.staged = std::move(*stage);
    return Done{};
  } else if (std::holds_alternative<Flush>(request.body)) {
    return take_flush(request, outbox);
  } else if (std::holds_alternative<Commit>(request.body)) {
    return commit(request.peer, request.call, outbox);
  } else if (std::holds_alternative<Step>(request.body) ||
             std::holds_alternative<Leave>(request.body)) {
    return take_step(request, outbox);
  } else {
    check_turn(request.peer, nullptr, false);
    hold(request);
  }
  return std::nullopt;
}

std::optional<Reply> Shard::serve(Envelope<Request>& request, Outbox& outbox) {
  if (const auto* pull = std::get_if<Pull>(&request.body)) {
    Rows rows = catalog_.pull(*pull);
    meter_.pulled(*pull, rows);
    return rows;
  }
  if (const auto* several = std::get_if<Pulls>(&request.body)) {
    RowSets rows = catalog_.pull(*several);
    for (std::size_t i = 0; i < rows.sets.size(); ++i)
      meter_.pulled(several->pulls[i], rows.sets[i]);
    return rows;
  }
  if (const auto* read = std::get_if<ReadRows>(&request.body)) return catalog_.read_rows(*read);
  if (const auto* list = std::get_if<ListIds>(&request.body)) return catalog_.list_ids(*list);
  if (std::holds_alternative<Probe>(request.body)) return missing();
  if (std::holds_alternative<ReadCounters>(request.body)) return meter_.read();
  if (const auto* order = std::get_if<CheckpointRequest>(&request.body)) {
    return archive(*order, outbox);
  }
  if (const auto* reserve = std::get_if<Reserve>(&request.body)) {
    catalog_.reserve(request.peer, *reserve);
  } else if (const auto* release = std::get_if<Release>(&request.body)) {
    catalog_.release_ticket(request.peer, release->ticket);
  } else if (const auto* assign = std::get_if<Assign>(&request.body)) {
    archivist_.interrupt();
    catalog_.assign(*assign);
    archivist_.note_change();
    ++members_[request.peer].assigns;
    members_[request.peer].assigning = !assign->last;
  } else if (const auto* redefine = std::get_if<Redefine>(&request.body)) {
    archivist_.interrupt();
    catalog_.redefine(*redefine);
    if (redefine->trial) return Done{};
    archivist_.note_redefinition();
    ++members_[request.peer].assigns;
  } else if (const auto* retract = std::get_if<Retract>(&request.body)) {
    require_unused(retract->table);
    archivist_.interrupt();
    catalog_.retract(retract->table);
  } else if (const auto* saved = std::get_if<Saved>(&request.body)) {
    archivist_.note_saved(*saved);
  } else {
    return std::nullopt;
  }
  return Done{};
}

void Shard::check_turn(int worker, const Step* step, bool leaving) const {
  const Member& sender = members_[worker];
  const bool may_queue = step != nullptr && !leaving &&
                         (sender.held.empty() || std::holds_alternative<Step>(sender.held[0].body));
  if (sender.staged || sender.held.size() > (may_queue ? step->consistency.slack : 0)) {
    fail("shard: worker {} is already waiting for the others", worker);
  }
  if (step == nullptr) return;
  if (consistency_ && step->consistency != *consistency_) {
    fail("the workers disagree: worker {} has consistency {}, but worker {} has {}", first_to_step_,
         to_string(*consistency_), worker, to_string(step->consistency));
  }
  if (step->consistency.slack > (step->consistency.async ? 0 : slack_max)) {
    fail("step: a slack of {} is out of range", step->consistency.slack);
  }
  if (step->number != sender.steps) {
    fail("step: expected number {}, got {}", sender.steps, step->number);
  }
  catalog_.check(*step);
}

std::optional<Reply> Shard::take_step(Envelope<Request>& request, Outbox& outbox) {
  Member& sender = members_[request.peer];
  auto* leave = std::get_if<Leave>(&request.body);
  const Step* step = leave != nullptr ? &leave->last : &std::get<Step>(request.body);
  check_turn(request.peer, step, leave != nullptr);
  if (!consistency_) first_to_step_ = request.peer;
  consistency_ = step->consistency;
  ++sender.steps;
  meter_.received(request.peer, *step);

  const bool at_once = step->consistency.async;
  if (at_once && (leave == nullptr || !step->updates.empty())) {
    const std::uint64_t clock = std::max(steps_applied_, sender.steps);
    catalog_.release(request.peer, sender.steps);
    apply({&step, 1}, 1, clock, outbox);
    steps_applied_ = clock;
  }
  if (leave != nullptr) {
    if (!at_once) sender.last = std::move(leave->last);
    part_with(request.peer);
  }
  if (at_once || leave != nullptr) return stepped();
  hold(request);
  return std::nullopt;
}

std::optional<Reply> Shard::take_flush(Envelope<Request>& request, Outbox& outbox) {
  auto& flush = std::get<Flush>(request.body);
  const Step gradients = {.updates = std::exchange(flush.updates, {})};
  check_turn(request.peer, nullptr, false);
  catalog_.check(gradients);
  std::vector<Update>& waiting = members_[request.peer].flushed.updates;
  if (waiting.size() + gradients.updates.size() > tables_max) {
    fail("flush: worker {} has {} flushes waiting already", request.peer, waiting.size());
  }
  meter_.count_pushes(gradients);
  if (flush.when == Flush::When::now) {
    const Step* only = &gradients;
    apply({&only, 1}, contributors_, std::nullopt, outbox);
    return Done{};
  }
  waiting.insert(waiting.end(), gradients.updates.begin(), gradients.updates.end());
  if (flush.when == Flush::When::later) return Done{};
  hold(request);
  return std::nullopt;
}

void Shard::require_unused(std::uint32_t table) const {
  const auto uses = [&](const Step& step) {
    return std::ranges::any_of(step.updates,
                               [&](const Update& each) { return each.table >= table; });
  };
  const auto holds = [&](const Envelope<Request>& request) {
    const auto* step = std::get_if<Step>(&request.body);
    return step != nullptr && uses(*step);
  };
  for (const Member& each : members_) {
    if (uses(each.last) || uses(each.flushed) || std::ranges::any_of(each.held, holds)) {
      fail("declare: table number {} is in use", table);
    }
  }
}

void Shard::hold(Envelope<Request>& request) {
  std::deque<Envelope<Request>>& held = members_[request.peer].held;
  holding_ += held.empty() ? 1 : 0;
  held.push_back(std::move(request));
}

std::optional<Reply> Shard::commit(int worker, std::uint64_t call, Outbox& outbox) {
  std::optional<Stage> stage = std::exchange(members_[worker].staged, std::nullopt);
  if (!stage) fail("step: worker {} has staged none", worker);
  Envelope<Request> request = {
      worker, call,
      stage->leaving ? Request(Leave{std::move(stage->step)}) : std::move(stage->step)};
  return take_step(request, outbox);
}

void Shard::dismiss(const Dismiss& request, Outbox& outbox) {
  Member& dropped = member(request.worker);
  if (!dropped.expulsion) fail("drop: worker {} has not been expelled", request.worker);
  if (dropped.dismissed) return;
  if (request.steps > dropped.steps) commit(request.worker, 0, outbox);
  dropped.dismissed = true;
  dropped.staged.reset();
  if (!dropped.held.empty() && !std::holds_alternative<Step>(dropped.held[0].body)) {
    dropped.held.clear();
    --holding_;
  }
  mailbox_.remove(request.worker, outbox);
  release_dismissed();
}

void Shard::release_dismissed() {
  for (int worker = 0; worker < options_.workers; ++worker) {
    const Member& each = members_[worker];
    if (each.dismissed && !each.left && each.held.empty()) part_with(worker);
  }
}

void Shard::part_with(int worker) {
  members_[worker].left = true;
  --present_;
  meter_.left(worker);
  if (!has_gradients(members_[worker])) catalog_.release(worker, UINT64_MAX);
}

Reply Shard::archive(const CheckpointRequest& request, Outbox& outbox) {
  try {
    Reply reply = archivist_.handle(request);
    if (const std::optional<std::uint64_t> step = archivist_.take_restored_step()) {
      steps_applied_ = *step;
      torn_step_.reset();
      for (Member& each : members_) {
        each.steps = *step;
        each.last = {};
        each.flushed = {};
      }
    }
    return reply;
  } catch (const std::exception& error) {
    if (archivist_.restoring()) {
      abort(fmt::format("server {} could not finish a load: {}", options_.shard, error.what()),
            outbox);
    }
    return Refused{error.what()};
  }
}

Waiting Shard::missing() const {
  std::vector<std::int32_t> workers;
  for (int worker = 0; holding_ > 0 && worker < options_.workers; ++worker) {
    if (!members_[worker].left && members_[worker].held.empty()) workers.push_back(worker);
  }
  return waiting_for(std::move(workers));
}

Waiting Shard::waiting_for(std::vector<std::int32_t> workers) const {
  std::vector<std::uint64_t> messages;
  messages.reserve(workers.size());
  for (const int worker : workers) messages.push_back(members_[worker].messages);
  return {Array(std::move(workers)), Array(std::move(messages))};
}

void Shard::settle_all(Outbox& outbox) {
  while (!failure_ && holding_ > 0 && holding_ == present_) {
    settle(outbox);
    release_dismissed();
  }
  if (!finished()) return;
  // Pushes that have only followed a save, and no step, are the half of one that was broken off.
  const bool ends_with_save = history().has_saved && history().revision == history().saved_revision;
  const auto has_more = [](const Member& each) { return !each.last.updates.empty(); };
  std::ranges::any_of(members_, has_more) && !ends_with_save ? apply_together({}, outbox)
                                                             : apply_flushed(outbox);
}

void Shard::settle(Outbox& outbox) {
  Requests requests;
  requests.reserve(static_cast<std::size_t>(holding_));
  for (Member& each : members_) {
    if (each.held.empty()) continue;
    requests.push_back(std::move(each.held.front()));
    each.held.pop_front();
    holding_ -= each.held.empty() ? 1 : 0;
  }

  // Other shards may hold some of these requests for ever, so the job cannot go on.
  for (const Envelope<Request>& request : requests) {
    if (request.body.index() != requests[0].body.index()) {
      return abort("the workers wait for each other: " + contrast(requests[0], request), outbox);
    }
  }
  Reply reply = Done{};
  if (std::holds_alternative<Step>(requests[0].body)) {
    apply_together(requests, outbox);
    reply = stepped();
  } else if (std::holds_alternative<Flush>(requests[0].body)) {
    apply_flushed(outbox);
  } else {
    try {
      reply = agree(requests);
    } catch (const std::exception& error) {
      reply = Refused{error.what()};
    }
  }
  if (failure_) return;
  for (const Envelope<Request>& request : requests) {
    outbox.push_back({request.peer, request.call, reply});
  }
}

void Shard::apply_together(const Requests& requests, Outbox& outbox) {
  std::vector<const Step*> steps;
  int workers = static_cast<int>(requests.size());
  auto request = requests.begin();
  for (const Member& each : members_) {
    if (!each.flushed.updates.empty()) steps.push_back(&each.flushed);
    steps.push_back(each.left ? &each.last : &std::get<Step>(request++->body));
    workers += std::ranges::any_of(each.last.updates, &Update::pushed) ? 1 : 0;
  }
  for (int worker = 0; worker < options_.workers; ++worker) {
    catalog_.release(worker, members_[worker].left ? UINT64_MAX : steps_applied_ + 1);
  }
  contributors_ = std::max(workers, 1);
  apply(steps, workers, steps_applied_ + 1, outbox);
  for (Member& each : members_) each.last = each.flushed = {};
  ++steps_applied_;
}

void Shard::apply_flushed(Outbox& outbox) {
  std::vector<const Step*> flushes;
  for (const Member& each : members_) {
    if (!each.flushed.updates.empty()) flushes.push_back(&each.flushed);
  }
  if (!flushes.empty()) apply(flushes, contributors_, std::nullopt, outbox);
  for (Member& each : members_) each.flushed = {};
}

void Shard::apply(std::span<const Step* const> steps, int workers,
                  std::optional<std::uint64_t> clock, Outbox& outbox) {
  try {
    archivist_.note_change();
    meter_.applying(latest_, !clock);
    catalog_.apply(steps, workers, clock);
    meter_.applied(steps);
  } catch (const std::exception& error) {
    torn_step_ = torn_step_.value_or(steps_applied_);
    abort(fmt::format("server {} could not apply step {}: {}", options_.shard, steps_applied_,
                      error.what()),
          outbox);
  }
}

Reply Shard::agree(const Requests& requests) {
  const Request& first = requests[0].body;
  const std::string purpose = purpose_of(first);
  for (const Envelope<Request>& request : requests) {
    if (purpose_of(request.body) != purpose) {
      fail("the workers disagree: {}", contrast(requests[0], request));
    }
  }
  if (std::holds_alternative<Meet>(first)) return list_members(requests);
  archivist_.interrupt();
  catalog_.declare(std::get<Declare>(first));
  return Declared{options_.reserves, options_.saves_at_end};
}

}  // namespace gradsum::ps
