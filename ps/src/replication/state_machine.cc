#include "ps/src/replication/state_machine.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/hash.h"
#include "ps/src/shard/imager.h"

namespace gradsum::ps {
namespace {

/// Far more than a worker has: the steps of stale:N, and the pieces of a pull.
constexpr std::size_t open_calls_max = 65'536;

/// Whether the backup is only told the answer.
bool is_local(const Request& request, const Reply& reply) {
  const Handling handling = handling_of(request);
  return handling == Handling::local ||
         (handling == Handling::logged_if_done && std::holds_alternative<Refused>(reply));
}

}  // namespace

StateMachine::StateMachine(const ShardOptions& options)
    : shard_(options), accounts_(static_cast<std::size_t>(options.workers)) {}

StateMachine::Account& StateMachine::account(int worker) {
  if (worker < 0 || worker >= std::ssize(accounts_)) fail("replica: there is no worker {}", worker);
  return accounts_[worker];
}

const Reply* StateMachine::receipt(int worker, std::uint64_t call) const {
  const auto found = accounts_[worker].receipts.find(call);
  return found == accounts_[worker].receipts.end() ? nullptr : &found->second;
}

void StateMachine::open(int worker, const Ask& ask) {
  if (ask.open.size() > open_calls_max) {
    fail("expected at most {} open calls, got {}", open_calls_max, ask.open.size());
  }
  Account& own = account(worker);
  own.latest = ask.call;
  std::erase_if(own.receipts, [&](const auto& kept) {
    return !std::ranges::binary_search(ask.open.span(), kept.first);
  });
}

std::uint64_t StateMachine::keep(const Shard::Outbox& replies) {
  std::uint64_t digest = 0;
  for (const Envelope<Reply>& reply : replies) {
    if (reply.call != 0) accounts_[reply.peer].receipts.insert_or_assign(reply.call, reply.body);
    digest = mix(digest + 2 * reply.call + (std::holds_alternative<Refused>(reply.body) ? 1 : 0));
  }
  return digest;
}

Entry StateMachine::lead(int worker, Ask ask, Shard::Outbox& replies) {
  open(worker, ask);
  shard_.handle({worker, ask.call, ask.request}, replies);
  Entry entry = {.worker = worker, .ask = std::move(ask), .digest = keep(replies)};
  if (!replies.empty() && is_local(entry.ask.request, replies.front().body)) {
    entry.outcome = replies.front().body;
    entry.ask.request = Probe{};
  }
  return entry;
}

void StateMachine::follow(Entry entry) {
  open(entry.worker, entry.ask);
  unsent_.clear();
  if (entry.outcome) {
    unsent_.push_back({entry.worker, entry.ask.call, std::move(*entry.outcome)});
  } else {
    shard_.handle({entry.worker, entry.ask.call, std::move(entry.ask.request)}, unsent_);
  }
  if (shard_.failure()) throw Error(*shard_.failure());
  if (keep(unsent_) == entry.digest) return;
  const auto* refused = unsent_.empty() ? nullptr : std::get_if<Refused>(&unsent_.front().body);
  throw Error(refused != nullptr ? refused->reason : "it would not answer as the primary did");
}

std::vector<Record::Content> StateMachine::describe() const {
  std::vector<Record::Content> contents;
  for (Image& image : ShardImager::describe(shard_)) contents.emplace_back(std::move(image));
  for (int worker = 0; worker < std::ssize(accounts_); ++worker) {
    const Account& own = accounts_[worker];
    contents.emplace_back(Receipt{worker, own.latest});
    for (const auto& [call, reply] : own.receipts) {
      contents.emplace_back(Receipt{worker, own.latest, Answer{call, reply}});
    }
  }
  return contents;
}

void StateMachine::take(const Receipt& receipt) {
  Account& own = account(receipt.worker);
  own.latest = receipt.latest;
  if (receipt.answer) own.receipts.insert_or_assign(receipt.answer->call, receipt.answer->reply);
}

}  // namespace gradsum::ps
