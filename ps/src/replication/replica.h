#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <algorithm>
#include "ps/src/replication/feed.h"
#include "ps/src/replication/timeouts.h"

namespace gradsum::ps {

struct ReplicaOptions {
  /// Its `replica` is 0 for the one that starts as the primary.
  ShardOptions shard{};
  /// With 1 there is no other. Unless the job then drops workers, any lost connection ends it.
  int replicas = 1;
  bool drops_workers = false;
  Clock::duration timeout{};
  std::size_t slice_bytes = std::size_t{1} << 20;
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
};

/// The host of every shard, as the only replica or as one of two. It has no I/O and no clock:
/// signals, news of connections and the time go in, and signals come out.
///
/// The primary takes the workers' calls in the order in which they come, passes them to the backup,
/// and answers once that has them. So neither can go on alone unnoticed, except by an election, in
/// which the lowest worker decides.
class Replica {
 public:
  // A peer is a worker's rank, or the other replica. Whichever replica is the primary calls the
  // other, so there can be a link each way.
  static constexpr int outgoing = -1;
  static constexpr int incoming = -2;

  struct Output {
    int peer = 0;
    /// With none, the link is to be closed, and disconnected() is not called for it.
    std::optional<Signal> signal{};
  };

  Replica(ReplicaOptions options, Clock::time_point now);

  /// Comes before the calls below, with the time at which they happen.
  void set_time(Clock::time_point now);
  /// `first` if this is the worker's first connection to this shard's replica, on any server.
  void connected(int peer, bool first);
  /// Also for a call to the other replica that has failed. For a worker, `trouble` is the job's
  /// failure if it does not come back.
  void disconnected(int peer, const std::string& trouble);
  /// Throws Error if a worker's signal makes no sense.
  void handle(int peer, Signal signal);
  /// Bytes are moving on the link that it has called.
  void heard() { heard_ = now_; }
  /// Acts on its timers. It is due every Timeouts::tick.
  void tick();
  /// The server is stopping. A primary hands over if it can, and otherwise fails the job. A backup
  /// stops following, and keeps its rows until it hears that the job has gone on without it.
  void retire();
  /// A primary tells the workers, and goes on applying what they had already sent.
  void fail(const std::string& reason);
  /// Acts on a failure of its shard. If that is one of its disk and the other replica has the rows,
  /// it goes blank, so that the workers move there. Its own calls do this too.
  void check_shard();

  /// See Shard. tick() does so too.
  bool finish_pulls();
  bool has_pulls() const { return role_ == Role::primary && machine_->shard().has_pulls(); }
  /// What is to be sent. The caller empties it.
  std::vector<Output>& outputs() { return outputs_; }
  /// Whether a worker may call again, so that its calls must be remembered.
  bool outlives_faults() const { return options_.replicas > 1 || options_.drops_workers; }
  /// Whether it wants a link to the other replica and has none.
  bool wants_link() const;

  Role role() const { return role_; }
  std::uint64_t epoch() const { return epoch_; }
  /// Whether it is a primary with a backup.
  bool backed() const { return feed_ && feed_->whole(); }
  bool finished() const { return role_ != Role::blank && machine_->shard().finished(); }
  const std::optional<std::string>& failure() const { return failure_; }
  /// Whether its shard has all that was acknowledged, as far as it knows.
  bool has_rows() const { return role_ != Role::blank || keeps_rows_; }
  /// Whether readers may have its shard. One that no worker has begun with may take another's
  /// place.
  bool is_readable() const {
    return role_ != Role::blank && (filled_ || std::ranges::any_of(seats_, &Seat::came));
  }
  /// Only if it has rows.
  Shard& shard() { return machine_->shard(); }

 private:
  struct Seat {
    bool connected = false;
    /// Its first connection was to this very replica.
    bool came = false;
    /// It knows of this epoch, so it reads from no earlier primary.
    bool confirmed = true;
    bool voted = false;
    Clock::time_point lost_at{};
    std::string trouble{};
  };

  struct Waiter {
    std::uint64_t index = 0;
    int worker = 0;
    Answer answer{};
  };

  // In replica.cc: the workers' calls, and their loss.
  void answer(int worker, Ask ask);
  /// Carries out a call that the backup must follow, and that counts once however often it comes.
  void lead(int worker, Ask ask);
  /// Sends replies_, which rest on no record.
  void send_replies();
  /// Whether nothing can be answered until this worker has been heard from.
  bool awaits(int worker) const;
  /// Sends the records and answers that may leave.
  void advance();
  void send(int peer, Signal signal);
  View view_for(int worker);
  void announce();
  void judge_workers();

  // In succession.cc: roles, and how they change.
  bool has_whole_job() const;
  void on_report(int worker, const Report& report);
  void on_record(Record record);
  void follow(Record::Content content);
  void on_ack(const Ack& ack);
  void lose_other(const std::string& trouble);
  void become_candidate();
  void close_link(int peer) { outputs_.push_back({peer}); }
  void count_votes();
  /// Gives up its role, and unless `keep_rows`, its rows.
  void go_blank(const std::string& reason, bool keep_rows = false);
  void log(const std::string& event) const;

  ReplicaOptions options_;
  Timeouts timeouts_;
  Clock::time_point now_;
  Role role_;
  std::uint64_t epoch_ = 0;
  bool candidate_ = false;
  /// A copy has made it a backup, so it does not matter who came first.
  bool filled_ = false;
  std::optional<Clock::time_point> retiring_since_;
  /// It is blank because it has retired, and may have the only copy that is left.
  bool keeps_rows_ = false;
  /// Empty while it is blank and not filling.
  std::optional<StateMachine> machine_;
  std::vector<Seat> seats_;
  std::optional<std::string> failure_;
  Clock::time_point announced_;

  // As a primary:
  std::optional<Feed> feed_;
  RecycledDeque<Waiter> waiters_;
  /// It awaits none of the workers below this one, and in this epoch it never will again.
  int first_awaited_ = 0;
  /// When the other replica last made progress, or had nothing to do.
  Clock::time_point heard_;
  Clock::time_point next_call_;
  /// Why the latest call to the other replica failed.
  std::string call_trouble_;
  // Otherwise, the latest record:
  std::uint64_t index_ = 0;

  Shard::Outbox replies_;
  std::vector<Output> outputs_;
};

}  // namespace gradsum::ps
