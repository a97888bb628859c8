#include "ps/src/replication/replica.h"

#include <exception>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

Replica::Replica(ReplicaOptions options, Clock::time_point now)
    : options_(std::move(options)),
      timeouts_(options_.timeout),
      now_(now),
      role_(options_.shard.replica == 0 ? Role::primary : Role::backup),
      machine_(options_.shard),
      seats_(static_cast<std::size_t>(options_.shard.workers)),
      announced_(now),
      heard_(now) {
  if (role_ == Role::primary) feed_.emplace(0, options_.replicas > 1, options_.slice_bytes);
}

void Replica::set_time(Clock::time_point now) {
  // It has been frozen or busy itself, so the others' silence proves nothing.
  if (now - now_ > timeouts_.grace / 2) {
    heard_ += now - now_;
    for (Seat& seat : seats_) seat.lost_at += now - now_;
  }
  now_ = now;
}

void Replica::connected(int peer, bool first) {
  if (peer == incoming) return;
  if (peer == outgoing) {
    if (!wants_link()) return close_link(outgoing);
    heard_ = now_;
    feed_->link(*machine_);
    return advance();
  }
  Seat& seat = seats_[peer];
  seat.connected = true;
  seat.came = seat.came || first;
  if (!seat.came && !filled_ && role_ != Role::blank) go_blank("it takes another server's place");
  send(peer, view_for(peer));
  if (failure_) send(peer, Answer{0, Abort{*failure_}});
}

void Replica::disconnected(int peer, const std::string& trouble) {
  if (peer == incoming) return;
  if (peer == outgoing) {
    lose_other(trouble);
    return advance();
  }
  Seat& seat = seats_[peer];
  seat.connected = false;
  seat.lost_at = now_;
  seat.trouble = trouble;
  if (!outlives_faults() && !shard().state_of(peer).left) fail(trouble);
}

void Replica::handle(int peer, Signal signal) {
  if (auto* ask = std::get_if<Ask>(&signal); ask != nullptr && peer >= 0) {
    answer(peer, std::move(*ask));
  } else if (const auto* report = std::get_if<Report>(&signal); report && peer != outgoing) {
    on_report(peer, *report);
  } else if (const auto* vote = std::get_if<Vote>(&signal); vote != nullptr && peer >= 0) {
    seats_[peer].voted = seats_[peer].voted || (candidate_ && vote->epoch == epoch_);
    count_votes();
  } else if (auto* record = std::get_if<Record>(&signal); record != nullptr && peer == incoming) {
    on_record(std::move(*record));
  } else if (const auto* ack = std::get_if<Ack>(&signal); ack != nullptr && peer == outgoing) {
    on_ack(*ack);
  } else {
    gradsum::fail("message: signal {} does not travel in this direction", signal.index());
  }
  advance();
}

void Replica::answer(int worker, Ask ask) {
  if (role_ != Role::primary) return;
  Shard& own = shard();
  if (const auto* failed = std::get_if<Abort>(&ask.request)) {
    if (!own.state_of(worker).expulsion) fail(failed->reason);
    return;
  }
  const bool changes = handling_of(ask.request) != Handling::read;
  const bool was_finished = own.finished();
  try {
    // The shard would do this itself, but the pulls' answers must stay out of the backup's record.
    if (changes && own.finish_pulls(true, replies_)) send_replies();
    if (changes && outlives_faults()) {
      lead(worker, std::move(ask));
    } else {
      own.handle({worker, ask.call, std::move(ask.request)}, replies_);
    }
  } catch (const std::exception& error) {
    own.fail(error.what());
  }
  check_shard();
  if (finished() && !was_finished && !failure_) announce();
  send_replies();
}

void Replica::check_shard() {
  if (role_ == Role::blank) return;
  const bool has_lost_disk = shard().check_disk();
  const std::optional<std::string> trouble = shard().failure();
  if (!trouble) return;
  if (!has_lost_disk || (role_ == Role::primary && (!backed() || candidate_ || failure_)))
    return fail(*trouble);
  replies_.clear();
  go_blank(*trouble);
  close_link(incoming);
}

void Replica::lead(int worker, Ask ask) {
  if (machine_->has_seen(worker, ask.call)) {
    if (const Reply* reply = machine_->receipt(worker, ask.call))
      waiters_.push_back({feed_->index(), worker, {ask.call, *reply}});
    return;
  }
  Shard& own = shard();
  const int leader = own.coordinator().leader();
  const std::uint64_t loads = own.history().loads;
  const bool expels = std::holds_alternative<Expel>(ask.request);
  Entry entry = machine_->lead(worker, std::move(ask), replies_);
  if (own.failure()) return;
  own.history().loads == loads ? feed_->append(std::move(entry), leader)
                               : feed_->restart(*machine_);
  for (Envelope<Reply>& reply : replies_)
    waiters_.push_back({feed_->index(), reply.peer, {reply.call, std::move(reply.body)}});
  replies_.clear();
  if (expels) judge_workers();
  count_votes();
}

bool Replica::finish_pulls() {
  if (!has_pulls() || !shard().finish_pulls(false, replies_)) return false;
  check_shard();
  send_replies();
  return true;
}

void Replica::send_replies() {
  for (Envelope<Reply>& reply : replies_) {
    if (auto* waiting = std::get_if<Waiting>(&reply.body)) {
      std::vector<std::int32_t> workers;
      for (int each = 0; each < std::ssize(seats_); ++each) {
        if (awaits(each)) workers.push_back(each);
      }
      if (!workers.empty()) *waiting = shard().coordinator().waiting_for(std::move(workers));
    }
    if (!failure_) send(reply.peer, Answer{reply.call, std::move(reply.body)});
  }
  replies_.clear();
}

bool Replica::awaits(int worker) const {
  const WorkerState& state = machine_->shard().state_of(worker);
  if (state.left || state.expulsion) return false;
  return !seats_[worker].confirmed || (options_.replicas > 1 && !filled_ && !seats_[worker].came);
}

void Replica::advance() {
  if (!feed_) return;
  if (feed_->committed() == feed_->index()) heard_ = now_;
  try {
    if (!failure_) feed_->fill(*machine_);
  } catch (const Error& error) {
    fail(shard().check_disk() ? *shard().failure() : error.what());
  }
  for (Record& record : feed_->take_records()) send(outgoing, std::move(record));
  if (waiters_.empty() || waiters_.front().index > feed_->committed()) return;
  for (; first_awaited_ < std::ssize(seats_); ++first_awaited_) {
    if (awaits(first_awaited_)) return;
  }
  for (; !waiters_.empty() && waiters_.front().index <= feed_->committed(); waiters_.pop_front()) {
    if (!failure_) send(waiters_.front().worker, std::move(waiters_.front().answer));
  }
}

void Replica::send(int peer, Signal signal) {
  if (peer < 0 || seats_[peer].connected) outputs_.push_back({peer, std::move(signal)});
}

// A backup asks only the worker whose vote it needs. Any other vote for it would be wasted, and
// could be the one that the primary lacks, so that neither wins.
View Replica::view_for(int worker) {
  const bool asks =
      candidate_ && (role_ == Role::primary || worker == shard().coordinator().leader());
  return {epoch_, role_, asks, finished()};
}

void Replica::announce() {
  announced_ = now_;
  for (int worker = 0; worker < std::ssize(seats_); ++worker) send(worker, view_for(worker));
}

void Replica::tick() {
  finish_pulls();
  check_shard();
  if (!outlives_faults()) return;
  if (now_ - announced_ >= timeouts_.heartbeat) announce();
  if (role_ != Role::primary || failure_) return;
  if (retiring_since_ && now_ - *retiring_since_ >= 2 * timeouts_.grace) {
    return fail("a server was told to stop");
  }
  if (!has_whole_job()) heard_ = now_;
  if (now_ - heard_ >= timeouts_.silence) lose_other("it is silent");
  judge_workers();
  advance();
}

void Replica::judge_workers() {
  const auto can_drop = [&](int worker) {
    return seats_[worker].connected && !shard().state_of(worker).expulsion;
  };
  for (int worker = 0; worker < std::ssize(seats_) && !failure_; ++worker) {
    const Seat& seat = seats_[worker];
    const WorkerState& state = shard().state_of(worker);
    const bool lost =
        !seat.connected && (seat.came || filled_) && now_ - seat.lost_at >= timeouts_.grace;
    if (state.expulsion ? state.dismissed : state.left || !lost) continue;
    const std::string reason = state.expulsion.value_or(
        seat.trouble.empty() ? fmt::format("lost worker {}: it did not come back", worker)
                             : seat.trouble);
    bool hope = false;
    for (int other = 0; options_.drops_workers && other < std::ssize(seats_); ++other) {
      if (can_drop(other)) send(other, Answer{0, Lost{worker, reason}});
      hope = hope || can_drop(other) ||
             (!seats_[other].connected && now_ - seats_[other].lost_at < timeouts_.grace);
    }
    if (!hope) fail(reason);
  }
}

void Replica::fail(const std::string& reason) {
  if (failure_ || role_ != Role::primary) return;
  failure_ = reason.substr(0, reason_bytes_max);
  for (int worker = 0; worker < std::ssize(seats_); ++worker) {
    send(worker, Answer{0, Abort{*failure_}});
  }
}

}  // namespace gradsum::ps
