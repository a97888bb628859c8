#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/replication/link.h"
#include "ps/src/system/backoff.h"

namespace gradsum::ps {

/// A reader's side of the protocol, for one thread at a time. It finds a copy of each shard, and
/// another when that one goes.
///
/// Shards do not stop for a reader, so their answers may be of different steps. It then asks all of
/// them for a step a little ahead, which each answers as it gets there. If the job does not get
/// there soon it is slow or idle, and plain answers will agree.
///
/// Calls throw Error: `refused` if a server refuses the query, and otherwise `job_failed`.
class Attachment {
 public:
  struct Options {
    /// What messages call them.
    std::vector<std::string> servers{};
    /// As in Query. With neither, it stays with the first job that it finds.
    std::uint64_t job_name = 0;
    std::uint64_t run = 0;
    Clock::duration timeout{};
    /// Makes the calling end of a link to a thread of a server.
    std::function<std::unique_ptr<Link>(int server, std::uint32_t thread)> link{};
    std::function<Clock::time_point()> now = Clock::now;
    /// Lets the links work, until one has had news or for up to that long. It may throw.
    std::function<void(Clock::duration)> wait{};
  };
  /// Gives the query for each shard, but for its call, job and progress.
  using Ask = std::function<std::vector<Query>(int shards)>;

  explicit Attachment(Options options);

  /// One answer from each shard, all of one moment.
  std::vector<Finding> read(const Ask& ask);
  /// The next rows of the scan that the latest read has opened.
  RowBlock next_rows(int shard, std::uint32_t count);

 private:
  struct Peer {
    int server = 0;
    std::uint32_t thread = 0;
    std::unique_ptr<Link> link{};
    /// The call that it owes an answer, or 0.
    std::uint64_t survey = 0;
    /// Its answer, or why there is none.
    std::optional<Finding> surveyed{};
    std::string trouble{};
    bool refused = false;
  };
  enum class Outcome : std::uint8_t { answered, late, lost };

  void add_peer(int server, std::uint32_t thread);
  void send_survey(Peer& peer);
  void take(Peer& peer, Finding finding);
  /// Chooses a peer for each shard.
  void locate();
  /// Asks all peers what they hold.
  void survey();
  bool choose();
  std::string describe_search() const;
  /// Sends a query to each shard that has one, and waits while bytes move or for `patience`.
  Outcome exchange(std::vector<Query> queries, Clock::duration patience);
  /// Whether all findings are of the shards' tables, and not of a server that lacks them or is
  /// busy.
  bool are_of_tables();
  void pause(Clock::duration time) const;
  void require_time(const std::string& awaited) const;

  Options options_;
  std::deque<Peer> peers_;
  /// By shard, or empty.
  std::vector<Peer*> chosen_;
  bool has_found_ = false;
  std::uint64_t calls_ = 0;
  /// The answers to the latest exchange, whose calls count up from `first_call_`.
  std::vector<Finding> findings_;
  std::uint64_t first_call_ = 0;
  Clock::time_point deadline_;
};

}  // namespace gradsum::ps
