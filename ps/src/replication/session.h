#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ps/src/protocol/control.h"
#include "ps/src/replication/link.h"
#include "ps/src/replication/replica.h"

namespace gradsum::ps {

/// How long a job that has ended waits for its workers to go.
constexpr auto stopping_time = std::chrono::seconds(3);

/// One job on one thread of a standalone server: the replicas that the thread holds, and their
/// links. A job without backups has one replica here.
///
/// When the job fails, the workers are told at once, but a shard goes on applying what they had
/// already sent, until each has gone.
class Session {
 public:
  struct Options {
    /// For the shard that a request names.
    std::function<ShardOptions(const control::Join&)> shard{};
    /// Makes the calling end of a link to the replica that a request names.
    std::function<std::unique_ptr<Link>(const control::Join&)> link{};
    std::function<void(const std::string&)> log{};
    /// Called when it becomes over(). A worker or a primary that calls again can undo that.
    std::function<void()> ended = [] {};
    std::function<Clock::time_point()> now = Clock::now;
    /// How much goes to a replica that is catching up at a time.
    std::size_t slice_bytes = std::size_t{1} << 20;
  };
  struct Copy {
    Shard* shard = nullptr;
    bool backup = false;
  };

  /// `job` has its id.
  Session(const control::Join& job, Options options) : job_(job), options_(std::move(options)) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const control::Join& job() const { return job_; }
  /// Why a worker that asks for this job cannot be part of it, if it cannot.
  std::optional<std::string> conflict(int worker, const control::Join& request) const;
  /// Takes in a caller, whose `link` has been welcomed.
  void seat(int worker, const control::Join& request, std::unique_ptr<Link> link);
  /// Answers a reader of this job, on a server of so many `threads`.
  void ask(const std::shared_ptr<Respond>& reader, Query query, std::uint32_t threads);
  /// Acts on its timers. It is due every Timeouts::tick, until it is over().
  void tick();
  /// See Shard. It is due whenever nothing else has come, for as long as it returns true.
  bool finish_pulls();
  bool has_pulls() const;
  void fail(const std::string& reason);
  /// The server is stopping.
  void stop();
  /// Once it is over: hangs up on everyone, so that another thread may use the shards. Nobody is
  /// seated after this.
  void close();

  /// Whether the next job may begin.
  bool over() const { return over_; }
  /// Whether it is over, and no worker that calls again could make it go on.
  bool concluded() const;
  std::optional<std::string> failure() const;
  /// Whether some worker has yet to come.
  bool incomplete() const;
  /// Whether some worker has come and not gone.
  bool attended() const;
  /// The shards whose rows it has.
  std::vector<Copy> copies();
  /// Null if it holds none of that shard.
  Replica* replica(std::uint32_t shard);

 private:
  struct Seat {
    std::unique_ptr<Link> link{};
    bool came = false;
    /// It has left or failed, and in this job it cannot call again.
    bool gone = false;
  };
  /// A replica and its links.
  struct Unit {
    Unit(const ReplicaOptions& options, Clock::time_point now)
        : replica(options, now), seats(static_cast<std::size_t>(options.shard.workers)) {}
    /// By the replica's number for the peer.
    std::unique_ptr<Link>& link(int peer) {
      return peer == Replica::outgoing   ? to_other
             : peer == Replica::incoming ? from_other
                                         : seats[peer].link;
    }

    Replica replica;
    std::vector<Seat> seats;
    std::unique_ptr<Link> to_other;
    std::unique_ptr<Link> from_other;
    /// Some worker has made a call here, and so has its seat at the other replica too. Until then
    /// that one's server may still be busy with an earlier job.
    bool asked = false;
  };

  Unit& unit_for(const control::Join& request);
  void attach(Unit& unit, int peer, std::unique_ptr<Link> link);
  void handle(Unit& unit, int peer, Signal signal);
  void lose(Unit& unit, int peer, const std::string& trouble, Link::Cause cause);
  /// Runs `event` on the replica, and does what that asks for.
  template <class Event>
  void drive(Unit& unit, const Event& event);
  static void call_other(Unit& unit);
  /// Works out whether it is over.
  void review();
  void disconnect();

  control::Join job_;
  Options options_;
  int first_worker_ = -1;
  /// By shard.
  std::map<std::uint32_t, Unit> units_;
  /// When it hangs up on the workers of a job that has ended.
  std::optional<Clock::time_point> deadline_;
  bool stopping_ = false;
  bool over_ = false;
};

}  // namespace gradsum::ps
