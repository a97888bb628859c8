#include "ps/src/client/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

namespace gradsum::ps {
namespace {

/// Counted for every call, so that the limit on bytes also bounds the number of small ones.
constexpr std::size_t call_bytes_min = 4096;
constexpr std::size_t reason_bytes_max = 16'384;
constexpr std::size_t names_max = 16;

}  // namespace

std::string name_workers(std::span<const int> ranks) {
  std::string text = fmt::format("worker{} {}", ranks.size() == 1 ? "" : "s",
                                 fmt::join(ranks.first(std::min(ranks.size(), names_max)), ", "));
  if (ranks.size() > names_max) text += fmt::format(" and {} more", ranks.size() - names_max);
  return text;
}

Client::Client(ClientOptions options) : options_(std::move(options)) {}

std::shared_ptr<const Call> Client::blocker(std::size_t bytes) const {
  if (open_.empty() || open_bytes_ + bytes <= options_.queue_bytes_max) return nullptr;
  return open_.begin()->second;
}

std::shared_ptr<const Call> Client::start(const char* operation, Outbox requests, std::size_t bytes,
                                          Outbox& outbox) {
  auto call = std::make_shared<Call>(Call{.operation = operation,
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
  if (const auto* failed = std::get_if<Abort>(&reply.body)) return abort(failed->reason, outbox);
  if (auto* waiting = std::get_if<Waiting>(&reply.body)) {
    if (reply.call == probed_call_) probe_answers_[reply.peer] = std::move(*waiting);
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
  using std::chrono::milliseconds;
  if (call.done()) return;
  const milliseconds probe_time = std::min(options_.timeout / 3, milliseconds(2000));
  if (probed_call_ != call.number) {
    if (waited < options_.timeout - probe_time) return;
    probed_call_ = call.number;
    probe_answers_.clear();
    for (const int shard : call.unanswered) outbox.push_back({shard, call.number, Probe{}});
  } else if (waited >= options_.timeout) {
    abort(fmt::format("{}: waited {} ms for {}", call.operation, options_.timeout.count(),
                      culprits(call)),
          outbox);
  }
}

std::string Client::culprits(const Call& call) const {
  std::vector<std::string> silent;
  std::vector<std::string> slow;
  std::set<int> workers;
  for (const int shard : call.unanswered) {
    const auto answer = probe_answers_.find(shard);
    const bool answered = answer != probe_answers_.end();
    (answered ? slow : silent).push_back(options_.shard_names[shard]);
    if (!answered) continue;
    const std::span<const std::int32_t> missing = answer->second.workers.span();
    workers.insert(missing.begin(), missing.end());
  }
  // A silent server comes first, because the missing workers may be waiting for it too.
  if (silent.empty() && !workers.empty()) {
    return name_workers(std::vector<int>(workers.begin(), workers.end()));
  }
  return fmt::format("{}", fmt::join(silent.empty() ? slow : silent, ", "));
}

void Client::abort(const std::string& reason, Outbox& outbox) {
  if (failure_) return;
  failure_ = reason.substr(0, reason_bytes_max);
  for (int shard = 0; shard < shards(); ++shard) {
    outbox.push_back({.peer = shard, .body = Abort{*failure_}});
  }
}

}  // namespace gradsum::ps
