#include "ps/src/client/client.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace gradsum::ps {
namespace {

/// Counted for every call, so that the limit on bytes also bounds the number of small ones.
constexpr std::size_t call_bytes_min = 4096;
constexpr std::size_t names_max = 16;

}  // namespace

std::string name_workers(std::span<const int> ranks) {
  std::string text = fmt::format("worker{} {}", ranks.size() == 1 ? "" : "s",
                                 fmt::join(ranks.first(std::min(ranks.size(), names_max)), ", "));
  if (ranks.size() > names_max) text += fmt::format(" and {} more", ranks.size() - names_max);
  return text;
}

Client::Client(ClientOptions options) : options_(std::move(options)) {}

std::shared_ptr<const Call> Client::oldest() const {
  return open_.empty() ? nullptr : open_.begin()->second;
}

std::shared_ptr<const Call> Client::blocker(std::size_t bytes) const {
  return open_bytes_ + bytes <= options_.queue_bytes_max ? nullptr : oldest();
}

std::shared_ptr<const Call> Client::start(const char* operation, Outbox requests, std::size_t bytes,
                                          Outbox& outbox) {
  auto call = make_recycled<Call>(Call{.operation = operation,
                                       .number = ++calls_started_,
                                       .bytes = std::max(bytes, call_bytes_min)});
  call->replies.resize(options_.shard_names.size());
  for (Envelope<Request>& request : requests) {
    request.call = call->number;
    call->unanswered.push_back(request.peer);
    outbox.push_back(std::move(request));
  }
  if (!call->done()) {
    open_.emplace(call->number, call);
    open_bytes_ += call->bytes;
  }
  return call;
}

void Client::handle(Envelope<Reply> reply, Outbox& outbox) {
  if (const auto* failed = std::get_if<Abort>(&reply.body)) {
    return abort(failed->reason + (failed->rows_lost ? name_checkpoint() : ""), outbox);
  }
  if (const auto* lost = std::get_if<Lost>(&reply.body)) {
    if (reply.call == 0) return drop(lost->worker, lost->reason, outbox);
    // It tells no shard, because one that has not expelled it yet would fail the job.
    drops_[lost->worker].dismissed = true;
    if (!failure_) failure_ = "the other workers have dropped this one: " + lost->reason;
    return;
  }
  record(std::move(reply));
  advance_drops(outbox);
}

void Client::record(Envelope<Reply> reply) {
  if (const auto* waiting = std::get_if<Waiting>(&reply.body)) {
    if (monitor_ && reply.call == monitored_call_) monitor_->note(reply.peer, *waiting);
    return;
  }
  const auto found = open_.find(reply.call);
  if (found == open_.end()) return;
  Call& call = *found->second;
  if (std::erase(call.unanswered, reply.peer) == 0) return;
  call.replies[reply.peer] = std::move(reply.body);
  if (call.done()) {
    open_bytes_ -= call.bytes;
    open_.erase(found);
  }
}

void Client::tick(const Call& call, std::chrono::nanoseconds waited, Outbox& outbox) {
  if (call.done() || failure_) return;
  const bool is_new = std::exchange(monitored_call_, call.number) != call.number;
  if (std::exchange(monitored_drops_, drops_.size()) != drops_.size() || is_new) {
    monitor_.emplace(options_.timeout, waited);
  }
  if (monitor_->advance(waited)) {
    for (const int shard : call.unanswered) outbox.push_back({shard, call.number, Probe{}});
  }
  if (monitor_->watched() >= options_.timeout) judge(call, outbox);
}

void Client::judge(const Call& call, Outbox& outbox) {
  const auto waited_for = [&](std::chrono::milliseconds time, const std::string& whom) {
    return fmt::format("{}: waited {} ms for {}", call.operation, time.count(), whom);
  };
  if (const std::vector<int> stalled = monitor_->stalled_shards(call.unanswered);
      !stalled.empty()) {
    std::vector<std::string> names;
    names.reserve(stalled.size());
    for (const int shard : stalled) names.push_back(shard_name(shard));
    // A server's shards follow one another, and have one name.
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return abort(waited_for(options_.timeout, fmt::format("{}", fmt::join(names, ", "))) +
                     (checkpoint_.empty() ? "" : name_checkpoint()),
                 outbox);
  }

  const std::vector<int> late = monitor_->late_workers(call.unanswered);
  if (late.empty()) return;
  if (options_.drops_workers) {
    const std::string reason = waited_for(options_.timeout, name_workers(late));
    const auto known = [&](int worker) { return drops_.contains(worker); };
    if (std::ranges::all_of(late, known)) return abort(reason, outbox);
    for (const int worker : late) drop(worker, reason, outbox);
    return;
  }
  if (const WaitMonitor::Absence silent = monitor_->silent_workers(call.unanswered);
      !silent.workers.empty()) {
    if (!silent.overdue) return;
    return abort(fmt::format("{}, from which {} has {}",
                             waited_for(options_.timeout, name_workers(silent.workers)),
                             shard_name(silent.shard),
                             silent.unheard ? "never heard" : "heard nothing in that time"),
                 outbox);
  }
  const std::chrono::milliseconds limit = std::max(options_.late_timeout, options_.timeout);
  if (monitor_->watched() >= limit) {
    return abort(
        waited_for(limit, name_workers(late)) + ", alive but late; late_timeout_ms sets that limit",
        outbox);
  }
  if (std::exchange(noticed_call_, call.number) == call.number) return;
  options_.log(
      fmt::format("{}: still waiting after {} ms for {}, alive but late; the limit is {} ms",
                  call.operation, options_.timeout.count(), name_workers(late), limit.count()));
}

void Client::beat(Outbox& outbox) const {
  for (int shard = 0; shard < shards() && !failure_; ++shard) {
    outbox.push_back({.peer = shard, .body = Heartbeat{}});
  }
}

std::vector<int> Client::dropped() const {
  std::vector<int> workers;
  workers.reserve(drops_.size());
  for (const auto& [worker, each] : drops_) workers.push_back(worker);
  return workers;
}

std::string Client::name_checkpoint() const {
  return checkpoint_.empty() ? "; this job has saved and loaded no checkpoint"
                             : "; the last checkpoint is " + checkpoint_;
}

std::shared_ptr<const Call> Client::tell_all(const Request& request, Outbox& outbox) {
  Outbox requests;
  requests.reserve(options_.shard_names.size());
  for (int shard = 0; shard < shards(); ++shard)
    requests.push_back({.peer = shard, .body = request});
  return start("drop", std::move(requests), 0, outbox);
}

void Client::drop(int worker, const std::string& reason, Outbox& outbox) {
  if (failure_ || drops_.contains(worker)) return;
  drops_.emplace(worker, Drop{reason, tell_all(Expel{worker, reason}, outbox)});
}

// Every survivor does this. No shard's count can grow past the largest once all have answered, so
// they all find the same.
void Client::advance_drops(Outbox& outbox) {
  for (auto& [worker, each] : drops_) {
    if (each.dismissed || !each.expel->done()) continue;
    each.dismissed = true;
    std::uint64_t steps = 0;
    std::size_t answers = 0;
    for (const Reply& reply : each.expel->replies) {
      const auto* expelled = std::get_if<Expelled>(&reply);
      if (expelled != nullptr) steps = std::max(steps, expelled->steps);
      answers += expelled != nullptr ? 1 : 0;
    }
    if (answers < each.expel->replies.size()) {
      return abort(fmt::format("a server would not drop worker {}: {}", worker, each.reason),
                   outbox);
    }
    tell_all(Dismiss{worker, steps}, outbox);
    options_.log(fmt::format("dropped worker {} after {} steps: {}", worker, steps, each.reason));
  }
}

void Client::abort(const std::string& reason, Outbox& outbox) {
  if (failure_) return;
  failure_ = reason.substr(0, reason_bytes_max);
  for (int shard = 0; shard < shards(); ++shard) {
    outbox.push_back({.peer = shard, .body = Abort{*failure_}});
  }
}

}  // namespace gradsum::ps
