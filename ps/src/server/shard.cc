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
  return {Array(std::move(workers)), Array(std::move(counts))};
}

}  // namespace

Shard::Shard(ShardOptions options)
    : options_(std::move(options)),
      catalog_(options_),
      members_(static_cast<std::size_t>(options_.workers)),
      present_(options_.workers) {}

void Shard::handle(Envelope<Request> request, Outbox& outbox) {
  if (failure_) return;
  if (const auto* failed = std::get_if<Abort>(&request.body)) return abort(failed->reason, outbox);
  Envelope<Reply> reply = {.peer = request.peer, .call = request.call};
  try {
    if (std::optional<Reply> body = accept(request)) {
      reply.body = std::move(*body);
      outbox.push_back(std::move(reply));
    }
  } catch (const Error& error) {
    outbox.push_back({reply.peer, reply.call, Refused{error.what()}});
  }
  if (holding_ > 0 && holding_ == present_) settle(outbox);
  if (finished()) apply_step({}, outbox);
}

void Shard::abort(const std::string& reason, Outbox& outbox) {
  if (failure_) return;
  failure_ = reason;
  for (int worker = 0; worker < options_.workers; ++worker) {
    outbox.push_back({.peer = worker, .body = Abort{reason}});
  }
}

std::optional<Reply> Shard::accept(Envelope<Request>& request) {
  if (request.peer < 0 || request.peer >= options_.workers || members_[request.peer].left) {
    fail("shard: worker {} is not in the job", request.peer);
  }
  if (const auto* pull = std::get_if<Pull>(&request.body)) return Rows{catalog_.pull(*pull)};
  if (std::holds_alternative<Probe>(request.body)) return missing();

  Member& member = members_[request.peer];
  if (member.held) fail("shard: worker {} is already waiting for the others", request.peer);
  auto* leave = std::get_if<Leave>(&request.body);
  if (const Step* step = leave != nullptr ? &leave->last : std::get_if<Step>(&request.body)) {
    if (step->number != steps_applied_) {
      fail("step: expected number {}, got {}", steps_applied_, step->number);
    }
    catalog_.check(*step);
  }
  if (leave != nullptr) {
    member = {.left = true, .held = {}, .last = std::move(leave->last)};
    --present_;
    return Done{};
  }
  member.held = std::move(request);
  ++holding_;
  return std::nullopt;
}

Waiting Shard::missing() const {
  std::vector<std::int32_t> workers;
  for (int worker = 0; holding_ > 0 && worker < options_.workers; ++worker) {
    if (!members_[worker].left && !members_[worker].held) workers.push_back(worker);
  }
  return {Array(std::move(workers))};
}

void Shard::settle(Outbox& outbox) {
  std::vector<Envelope<Request>> requests;
  requests.reserve(static_cast<std::size_t>(holding_));
  for (Member& member : members_) {
    if (member.held) requests.push_back(*std::exchange(member.held, std::nullopt));
  }
  holding_ = 0;

  // Other shards may hold some of these requests for ever, so the job cannot go on.
  for (const Envelope<Request>& request : requests) {
    if (request.body.index() != requests[0].body.index()) {
      return abort("the workers wait for each other: " + contrast(requests[0], request), outbox);
    }
  }
  Reply reply = Done{};
  if (std::holds_alternative<Step>(requests[0].body)) {
    apply_step(requests, outbox);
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

void Shard::apply_step(const std::vector<Envelope<Request>>& requests, Outbox& outbox) {
  std::vector<const Step*> steps;
  int workers = static_cast<int>(requests.size());
  auto request = requests.begin();
  for (const Member& member : members_) {
    steps.push_back(member.left ? &member.last : &std::get<Step>(request++->body));
    workers += std::ranges::any_of(member.last.updates, &Update::pushed) ? 1 : 0;
  }
  try {
    catalog_.apply(steps, workers);
  } catch (const std::exception& error) {
    abort(fmt::format("server {} could not apply step {}: {}", options_.shard, steps_applied_,
                      error.what()),
          outbox);
  }
  for (Member& member : members_) member.last = {};
  ++steps_applied_;
}

Reply Shard::agree(const std::vector<Envelope<Request>>& requests) {
  const Request& first = requests[0].body;
  const std::string purpose = purpose_of(first);
  for (const Envelope<Request>& request : requests) {
    if (purpose_of(request.body) != purpose) {
      fail("the workers disagree: {}", contrast(requests[0], request));
    }
  }
  if (std::holds_alternative<Meet>(first)) return list_members(requests);
  catalog_.declare(std::get<Declare>(first));
  return Done{};
}

}  // namespace gradsum::ps
