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
  return "step";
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

}  // namespace

Shard::Shard(ShardOptions options)
    : options_(std::move(options)),
      catalog_(options_),
      archivist_(options_, catalog_),
      meter_(options_, catalog_),
      members_(static_cast<std::size_t>(options_.workers)),
      present_(options_.workers) {}

void Shard::handle(Envelope<Request> request, Outbox& outbox) {
  if (failure_) return;
  if (const auto* failed = std::get_if<Abort>(&request.body)) return abort(failed->reason, outbox);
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
  while (!failure_ && holding_ > 0 && holding_ == present_) settle(outbox);
  const auto has_more = [](const Member& member) { return !member.last.updates.empty(); };
  if (finished() && std::ranges::any_of(members_, has_more)) apply_together({}, outbox);
  meter_.handled();
}

void Shard::abort(const std::string& reason, Outbox& outbox) {
  if (failure_) return;
  failure_ = reason;
  for (int worker = 0; worker < options_.workers; ++worker) {
    outbox.push_back({.peer = worker, .body = Abort{reason}});
  }
}

std::string Shard::save_alone(const std::string& folder, std::uint64_t job) {
  if (torn_ || archivist_.restoring()) {
    fail("save: the job failed halfway through a step or a load, so the tables are not whole");
  }
  return archivist_.save_alone(folder, job, steps_applied_);
}

std::optional<Reply> Shard::accept(Envelope<Request>& request, Outbox& outbox) {
  if (request.peer < 0 || request.peer >= options_.workers || members_[request.peer].left) {
    fail("shard: worker {} is not in the job", request.peer);
  }
  if (const auto* pull = std::get_if<Pull>(&request.body)) {
    Rows rows = catalog_.pull(*pull);
    meter_.pulled(*pull, rows);
    return rows;
  }
  if (std::holds_alternative<ReadCounters>(request.body)) return meter_.read();
  if (const auto* reserve = std::get_if<Reserve>(&request.body)) {
    catalog_.reserve(request.peer, *reserve);
    return Done{};
  }
  if (auto* flush = std::get_if<Flush>(&request.body)) {
    const Step loose = {.updates = std::move(flush->updates)};
    catalog_.check(loose);
    meter_.received(request.peer, loose);
    const Step* only = &loose;
    apply({&only, 1}, present_, steps_applied_, outbox);
    return Done{};
  }
  if (std::holds_alternative<Probe>(request.body)) return missing();
  if (const auto* assign = std::get_if<Assign>(&request.body)) {
    archivist_.note_change();
    catalog_.assign(*assign);
    return Done{};
  }
  if (const auto* order = std::get_if<CheckpointRequest>(&request.body)) {
    return archive(*order, outbox);
  }

  Member& member = members_[request.peer];
  const Step* step = std::get_if<Step>(&request.body);
  const bool after_steps = member.held.empty() || std::holds_alternative<Step>(member.held[0].body);
  if (member.held.size() > (step != nullptr && after_steps ? step->consistency.slack : 0)) {
    fail("shard: worker {} is already waiting for the others", request.peer);
  }
  auto* leave = std::get_if<Leave>(&request.body);
  if (leave != nullptr) step = &leave->last;
  if (step != nullptr) admit(*step, request.peer);
  const bool at_once = step != nullptr && step->consistency.async;
  if (at_once && (leave == nullptr || !step->updates.empty())) {
    catalog_.release(request.peer, member.steps);
    apply({&step, 1}, 1, std::max(steps_applied_, member.steps), outbox);
    steps_applied_ = std::max(steps_applied_, member.steps);
  }
  if (leave != nullptr) {
    member = {.left = true, .last = at_once ? Step{} : std::move(leave->last)};
    --present_;
  }
  if (at_once || leave != nullptr) return Done{};
  holding_ += member.held.empty() ? 1 : 0;
  member.held.push_back(std::move(request));
  return std::nullopt;
}

void Shard::admit(const Step& step, int worker) {
  if (consistency_ && step.consistency != *consistency_) {
    fail("the workers disagree: worker {} has consistency {}, but worker {} has {}", first_to_step_,
         to_string(*consistency_), worker, to_string(step.consistency));
  }
  if (step.consistency.slack > (step.consistency.async ? 0 : slack_max)) {
    fail("step: a slack of {} is out of range", step.consistency.slack);
  }
  if (step.number != members_[worker].steps) {
    fail("step: expected number {}, got {}", members_[worker].steps, step.number);
  }
  catalog_.check(step);
  if (!consistency_) first_to_step_ = worker;
  consistency_ = step.consistency;
  ++members_[worker].steps;
  meter_.received(worker, step);
}

Reply Shard::archive(const CheckpointRequest& request, Outbox& outbox) {
  try {
    Reply reply = archivist_.handle(request);
    if (const std::optional<std::uint64_t> step = archivist_.take_restored_step()) {
      steps_applied_ = *step;
      for (Member& member : members_) member.steps = *step;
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
  return {Array(std::move(workers))};
}

void Shard::settle(Outbox& outbox) {
  Requests requests;
  requests.reserve(static_cast<std::size_t>(holding_));
  for (Member& member : members_) {
    if (member.held.empty()) continue;
    requests.push_back(std::move(member.held.front()));
    member.held.pop_front();
    holding_ -= member.held.empty() ? 1 : 0;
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
    if (failure_) return;
  } else {
    try {
      reply = agree(requests);
    } catch (const std::exception& error) {
      reply = Refused{error.what()};
    }
  }
  for (const Envelope<Request>& request : requests) {
    outbox.push_back({request.peer, request.call, reply});
  }
}

void Shard::apply_together(const Requests& requests, Outbox& outbox) {
  std::vector<const Step*> steps;
  int workers = static_cast<int>(requests.size());
  auto request = requests.begin();
  for (const Member& member : members_) {
    steps.push_back(member.left ? &member.last : &std::get<Step>(request++->body));
    workers += std::ranges::any_of(member.last.updates, &Update::pushed) ? 1 : 0;
  }
  for (int worker = 0; worker < options_.workers; ++worker) {
    catalog_.release(worker, members_[worker].left ? UINT64_MAX : steps_applied_ + 1);
  }
  apply(steps, workers, steps_applied_ + 1, outbox);
  for (Member& member : members_) member.last = {};
  ++steps_applied_;
}

void Shard::apply(std::span<const Step* const> steps, int workers, std::uint64_t clock,
                  Outbox& outbox) {
  try {
    archivist_.note_change();
    meter_.applying(latest_);
    catalog_.apply(steps, workers, clock);
    meter_.applied(steps);
  } catch (const std::exception& error) {
    torn_ = true;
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
  const auto& declare = std::get<Declare>(first);
  for (const Member& member : members_) {
    if (!member.last.updates.empty() && member.last.updates.back().table >= declare.table) {
      fail("declare: table number {} is in use", declare.table);
    }
  }
  archivist_.interrupt();
  catalog_.declare(declare);
  if (options_.reserves) return Limited{};
  return Done{};
}

}  // namespace gradsum::ps
