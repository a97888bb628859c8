#include <algorithm>
#include <exception>
#include <utility>

#include "core/src/fail.h"
#include "core/src/overloaded.h"
#include "ps/src/replication/replica.h"
#include "ps/src/shard/imager.h"

// How a replica's role changes.

namespace gradsum::ps {

// A server that has just started cannot tell a new job from one in which it replaces another,
// except by this: no worker has been here before.
bool Replica::has_whole_job() const { return filled_ || std::ranges::all_of(seats_, &Seat::came); }

bool Replica::wants_link() const {
  return feed_ && options_.replicas > 1 && !feed_->linked() && has_whole_job() && !candidate_ &&
         !failure_ && !retiring_since_ && now_ >= next_call_ && (feed_->backed() || !finished());
}

void Replica::on_report(int worker, const Report& report) {
  if (report.epoch > epoch_) {
    if (machine_) go_blank("the workers have moved to the other replica");
    epoch_ = report.epoch;
  }
  if (report.epoch != epoch_) return;
  if (worker >= 0) seats_[worker].confirmed = true;
  if (report.suspects && role_ == Role::backup && has_whole_job() &&
      (worker < 0 || !shard().state_of(worker).expulsion)) {
    become_candidate();
  }
}

void Replica::on_record(Record record) {
  const bool begins = std::holds_alternative<Begin>(record.content);
  if (record.epoch == epoch_ && (candidate_ || record.index <= index_)) return;
  const bool in_turn = record.epoch == epoch_ && role_ != Role::primary &&
                       (begins || (machine_ && record.index == index_ + 1));
  if (retiring_since_ || !(in_turn || (begins && record.epoch > epoch_))) {
    return close_link(incoming);
  }
  try {
    if (begins && machine_) go_blank("it gets a new copy");
    epoch_ = record.epoch;
    index_ = record.index;
    follow(std::move(record.content));
    send(incoming, Ack{index_});
  } catch (const std::exception& error) {
    if (role_ == Role::blank) log(fmt::format("cannot catch up: {}", error.what()));
    go_blank(fmt::format("it cannot follow the primary: {}", error.what()));
    close_link(incoming);
  }
}

void Replica::follow(Record::Content content) {
  const auto whole = [&](Whole /*last*/) {
    role_ = Role::backup;
    filled_ = true;
    shard().catalog().lift_limit(false);
    log("has caught up");
    announce();
  };
  std::visit(Overloaded{[&](Entry& entry) { machine_->follow(std::move(entry)); },
                        [&](Begin /*first*/) {
                          options_.shard.epoch = epoch_;
                          machine_.emplace(options_.shard).shard().catalog().lift_limit(true);
                        },
                        [&](Image& image) { ShardImager::take(shard(), std::move(image)); },
                        [&](Receipt& receipt) { machine_->take(receipt); },
                        [&](Slice& slice) { take_slice(shard().catalog(), slice); }, whole},
             content);
}

void Replica::on_ack(const Ack& ack) {
  if (!feed_ || !feed_->linked() || ack.index <= feed_->committed()) return;
  heard_ = now_;
  feed_->acknowledge(ack.index);
}

void Replica::lose_other(const std::string& trouble) {
  if (!feed_ || candidate_ || failure_) return;
  if (retiring_since_ && !feed_->backed()) return fail("a server was told to stop");
  const bool was_linked = feed_->linked();
  if (was_linked) close_link(outgoing);
  if (feed_->backed()) {
    // A primary that hands over is about to hear that it has.
    if (retiring_since_ || (finished() && waiters_.empty())) return;
    log("has lost its backup: " + trouble);
    return become_candidate();
  }
  if (std::exchange(call_trouble_, trouble) != trouble) log("has no backup: " + trouble);
  // Another try costs a whole copy.
  if (was_linked) next_call_ = now_ + timeouts_.silence;
  feed_->unlink();
}

void Replica::become_candidate() {
  if (std::exchange(candidate_, true)) return;
  announce();
  count_votes();
}

// A backup needs the vote of the lowest worker that it knows to be in the job. A primary needs that
// of every worker that the backup might take for the lowest, so only one of the two can win.
void Replica::count_votes() {
  if (!candidate_ || failure_) return;
  std::vector<int> voters = feed_ ? feed_->leaders() : std::vector<int>();
  voters.push_back(shard().coordinator().leader());
  if (std::ranges::any_of(voters, [&](int voter) { return voter >= 0 && !seats_[voter].voted; })) {
    return;
  }
  for (Seat& seat : seats_) {
    seat.voted = false;
    if (role_ == Role::primary) continue;
    seat.confirmed = false;
    seat.lost_at = now_;
  }
  ++epoch_;
  first_awaited_ = 0;
  if (role_ == Role::backup) close_link(incoming);
  log(role_ == Role::primary ? "goes on alone" : "takes over");
  role_ = Role::primary;
  candidate_ = false;
  feed_.emplace(epoch_, false, options_.slice_bytes);
  for (Waiter& waiter : waiters_) waiter.index = 0;
  announce();
}

void Replica::go_blank(const std::string& reason, bool keep_rows) {
  if (role_ != Role::blank) log("is out of date: " + reason);
  if (feed_) close_link(outgoing);
  role_ = Role::blank;
  candidate_ = false;
  index_ = 0;
  keeps_rows_ = keep_rows;
  if (!keep_rows) machine_.reset();
  feed_.reset();
  waiters_.clear();
  failure_.reset();
  for (Seat& seat : seats_) seat.voted = false;
  announce();
}

void Replica::retire() {
  if (retiring_since_) return;
  retiring_since_ = now_;
  // Before its first link a primary has acknowledged nothing, so the backup has as much.
  if (role_ != Role::primary || (backed() && !feed_->linked() && !candidate_ && !failure_)) {
    go_blank("its server is stopping", role_ != Role::blank);
    close_link(incoming);
  } else if (failure_ || finished()) {
    return;
  } else if (backed() && !candidate_) {
    send(outgoing, Report{epoch_, true});
  } else {
    fail("a server was told to stop");
  }
}

void Replica::log(const std::string& event) const {
  options_.log(
      fmt::format("shard {}, replica {}, {}", options_.shard.shard, options_.shard.replica, event));
}

}  // namespace gradsum::ps
