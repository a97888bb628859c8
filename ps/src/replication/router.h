#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/replication/link.h"
#include "ps/src/replication/timeouts.h"

namespace gradsum::ps {

struct RouterOptions {
  /// For each shard, what messages call the servers of its one or two replicas.
  std::vector<std::vector<std::string>> servers{};
  Clock::duration timeout{};
  /// Without it, no request is sent twice and a lost link fails the job.
  bool outlives_faults = false;
  /// This worker's rank.
  int worker = 0;
  std::function<Clock::time_point()> now = Clock::now;
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
};

/// A worker's transport to standalone servers, over one Link to each replica. It sends each request
/// to its shard's primary, and keeps it, to send again, until it is answered. It also votes.
class Router {
 public:
  struct Place {
    int shard = 0;
    int replica = 0;
  };

  explicit Router(RouterOptions options);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;

  /// `link` has just been connected.
  void add_link(Place place, std::unique_ptr<Link> link);
  void request(Envelope<Request> request);
  std::optional<Envelope<Reply>> take_reply();
  bool has_reply() const { return !replies_.empty(); }
  /// Acts on its timers, and calls lost replicas again. It is due every Timeouts::tick.
  void tick();

  /// Whether something has yet to leave.
  bool writing() const;
  std::uint64_t elections() const;
  /// Whether all workers have left all shards.
  bool finished() const;
  /// Whether some server is connected and says nothing, as a frozen one does.
  bool has_silent_server() const;

 private:
  struct Side {
    bool connected = false;
    /// It may have the shard's rows.
    bool viable = true;
    /// It has been voted out, and has not been heard from since.
    bool silent = false;
    std::string trouble{};
  };

  struct Open {
    std::uint64_t call = 0;
    Request request{};
    bool sent = false;
  };

  struct Route {
    std::uint64_t epoch = 0;
    int primary = 0;
    std::optional<int> vote{};
    /// The primary has said that it is one, on its present connection.
    bool ready = false;
    /// The primary is asking for votes, and answers nothing until it has them.
    bool contested = false;
    bool finished = false;
    std::array<Side, 2> sides{};
    std::array<std::unique_ptr<Link>, 2> links{};
    Clock::time_point heard{};
    /// When some replica was last viable.
    Clock::time_point viable_at{};
    /// When the primary was last able to answer.
    Clock::time_point ready_at{};
    RecycledDeque<Open> open{};
  };

  void read_clock();
  void on_connected(Place place);
  void on_ended(Place place, const std::string& trouble, Link::Cause cause);
  /// Throws Error if the signal is not for a worker.
  void on_signal(Place place, Signal signal);
  void on_view(Place place, const View& view);
  void on_answer(int shard, Answer answer);
  void enter_epoch(int shard, std::uint64_t epoch, int primary);
  static void interrupt(Route& route);
  /// Sends the open requests that may go, or `all` of them.
  void flush(int shard, bool all = false);
  void tend_links();
  void judge_servers(int shard);
  void suspect(int shard);
  void give_up(int shard);
  void send(Place place, const Signal& signal);

  RouterOptions options_;
  Timeouts timeouts_;
  Clock::time_point now_;
  std::vector<Route> routes_;
  /// The job has failed, or has dropped this worker.
  bool failed_ = false;
  RecycledDeque<Envelope<Reply>> replies_;
};

}  // namespace gradsum::ps
