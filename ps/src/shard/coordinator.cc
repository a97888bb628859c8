#include "ps/src/shard/coordinator.h"

#include <algorithm>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

/// What all workers must agree on in a round.
std::string purpose_of(const Request& request) {
  if (const auto* declare = std::get_if<Declare>(&request))
    return describe(declare->declaration) + (declare->on_gpu ? " on a GPU" : "");
  if (const auto* meet = std::get_if<Meet>(&request)) return meet->purpose;
  return std::holds_alternative<Flush>(request) ? "a collective" : "step";
}

std::string contrast(const Envelope<Request>& a, const Envelope<Request>& b) {
  return fmt::format("worker {} called {}, but worker {} called {}", a.peer, purpose_of(a.body),
                     b.peer, purpose_of(b.body));
}

bool holds_only_steps(const Coordinator::Member& member) {
  return member.held.empty() || std::holds_alternative<Step>(member.held.back().body);
}

}  // namespace

Coordinator::Member& Coordinator::member(int worker) {
  if (worker < 0 || worker >= std::ssize(members_))
    gradsum::fail("shard: worker {} is not in the job", worker);
  return members_[worker];
}

int Coordinator::leader() const {
  const auto first = std::ranges::find_if(
      members_, [](const Member& each) { return !each.left && !each.expulsion; });
  return first == members_.end() ? -1 : static_cast<int>(first - members_.begin());
}

void Coordinator::note_left(int worker) {
  members_[worker].left = true;
  --present_;
}

void Coordinator::require_turn(int worker, std::size_t steps_max) const {
  const Member& sender = members_[worker];
  if (sender.staged || !holds_only_steps(sender) || sender.held.size() > steps_max) {
    gradsum::fail("shard: worker {} is already waiting for the others", worker);
  }
}

void Coordinator::hold(Envelope<Request> request) {
  RecycledDeque<Envelope<Request>>& held = members_[request.peer].held;
  holding_ += held.empty() ? 1 : 0;
  held.push_back(std::move(request));
}

void Coordinator::drop_meeting(int worker) {
  Member& dropped = members_[worker];
  if (holds_only_steps(dropped)) return;
  dropped.held.pop_back();
  holding_ -= dropped.held.empty() ? 1 : 0;
}

Coordinator::Round Coordinator::take_round() {
  Round round;
  if (failure_ || holding_ == 0 || holding_ != present_) return round;
  round.reserve(static_cast<std::size_t>(holding_));
  for (Member& each : members_) {
    if (each.held.empty()) continue;
    round.push_back(std::move(each.held.front()));
    each.held.pop_front();
    holding_ -= each.held.empty() ? 1 : 0;
  }
  // Other shards may hold some of these requests for ever, so the job cannot go on.
  for (const Envelope<Request>& request : round) {
    if (request.body.index() == round[0].body.index()) continue;
    fail("the workers wait for each other: " + contrast(round[0], request));
    return {};
  }
  return round;
}

void Coordinator::require_agreement(const Round& round) {
  const std::string purpose = purpose_of(round[0].body);
  for (const Envelope<Request>& request : round) {
    if (purpose_of(request.body) != purpose)
      gradsum::fail("the workers disagree: {}", contrast(round[0], request));
  }
}

Met Coordinator::met(const Round& round) const {
  std::vector<std::int32_t> absent;
  for (int worker = 0; worker < std::ssize(members_); ++worker) {
    if (members_[worker].left) absent.push_back(worker);
  }
  std::vector<std::int64_t> counts;
  std::vector<Array<char>> notes;
  for (std::size_t i = 0; i < round.size(); ++i) {
    const Meet& meet = std::get<Meet>(round[i].body);
    if (meet.count != 0) {
      counts.resize(i);
      counts.push_back(meet.count);
    }
    if (meet.note.empty()) continue;
    notes.resize(i);
    notes.emplace_back(std::vector(meet.note.begin(), meet.note.end()));
  }
  return {Array(std::move(absent)), Array(std::move(counts)), std::move(notes)};
}

Waiting Coordinator::missing() const {
  std::vector<std::int32_t> workers;
  for (int worker = 0; holding_ > 0 && worker < std::ssize(members_); ++worker) {
    if (!members_[worker].left && members_[worker].held.empty()) workers.push_back(worker);
  }
  return waiting_for(std::move(workers));
}

Waiting Coordinator::waiting_for(std::vector<std::int32_t> workers) const {
  std::vector<std::uint64_t> messages;
  messages.reserve(workers.size());
  for (const int worker : workers) messages.push_back(members_[worker].messages);
  return {Array(std::move(workers)), Array(std::move(messages))};
}

}  // namespace gradsum::ps
