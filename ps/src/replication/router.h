#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/protocol/signal.h"
#include "ps/src/replication/pace.h"

namespace gradsum::ps {

struct RouterOptions {
  /// For each shard, what messages call the servers of its one or two replicas.
  std::vector<std::vector<std::string>> servers{};
  Clock::duration timeout{};
  std::function<void(const std::string&)> log = [](const std::string& /*line*/) {};
};

/// Between a Client and the replicas, with no I/O and no clock. It sends each request to its
/// shard's primary, and keeps it, to send again, until it is answered. It also votes.
class Router {
 public:
  struct Link {
    int shard = 0;
    int replica = 0;
  };
  struct Output {
    Link link;
    Signal signal;
  };

  Router(RouterOptions options, Clock::time_point now);

  /// Comes before the calls below, with the time at which they happen.
  void set_time(Clock::time_point now);
  void request(Envelope<Request> request);
  void connected(Link link);
  void disconnected(Link link, const std::string& trouble);
  /// Fails the job for a reason of this worker's own, telling `shard` first.
  void fail_at(int shard, const std::string& reason);
  /// Throws Error if the signal is not for a worker.
  void handle(Link link, Signal signal);
  /// Bytes are moving on the link.
  void heard(Link link);
  /// Acts on its timers. It is due every Pace::tick.
  void tick();

  std::vector<Output> take_outputs();
  std::optional<Envelope<Reply>> take_reply();
  bool has_reply() const { return !replies_.empty(); }
  std::uint64_t elections() const;
  /// Whether the job has failed, or has dropped this worker. Its links can then be closed.
  bool failed() const { return failed_; }
  /// Whether a link that has ended should be made again.
  bool wants_links() const;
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
    Clock::time_point heard{};
    /// When some replica was last viable.
    Clock::time_point hoped{};
    /// When the primary was last able to answer.
    Clock::time_point led{};
    std::deque<Open> open{};
  };

  void on_view(Link link, const View& view);
  void on_answer(int shard, Answer answer);
  void enter_epoch(int shard, std::uint64_t epoch, int primary);
  static void interrupt(Route& route);
  /// Sends the open requests that may go, or `all` of them.
  void flush(int shard, bool all = false);
  void suspect(int shard);
  void give_up(int shard);
  void send(Link link, Signal signal);

  RouterOptions options_;
  Pace pace_;
  Clock::time_point now_;
  std::vector<Route> routes_;
  bool failed_ = false;
  std::vector<Output> outputs_;
  std::deque<Envelope<Reply>> replies_;
};

}  // namespace gradsum::ps
