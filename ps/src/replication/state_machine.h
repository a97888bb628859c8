#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "ps/src/protocol/signal.h"
#include "ps/src/shard/shard.h"

namespace gradsum::ps {

/// What the two replicas keep equal: a shard, and what makes a retry count once. A worker's calls
/// are numbered upwards and come in order, so its latest number tells a retry from a new call. An
/// answer is kept only until the worker's next call shows that it has arrived.
class StateMachine {
 public:
  explicit StateMachine(const ShardOptions& options);

  Shard& shard() { return shard_; }
  const Shard& shard() const { return shard_; }

  bool has_seen(int worker, std::uint64_t call) const { return call <= accounts_[worker].latest; }
  /// The answer to a call that it has seen, unless that is still waiting or has arrived.
  const Reply* receipt(int worker, std::uint64_t call) const;

  /// On the primary: carries out a new call, and returns what the backup needs to follow.
  Entry lead(int worker, Ask ask, Shard::Outbox& replies);
  /// Throws Error if the result is not the primary's.
  void follow(Entry entry);

  /// The records from which a backup rebuilds this state, all but the tables' rows.
  std::vector<Record::Content> describe() const;
  void take(const Receipt& receipt);

 private:
  struct Account {
    std::uint64_t latest = 0;
    RecycledMap<std::uint64_t, Reply> receipts{};
  };

  Account& account(int worker);
  void open(int worker, const Ask& ask);
  /// Keeps them, and returns their digest.
  std::uint64_t keep(const Shard::Outbox& replies);

  Shard shard_;
  std::vector<Account> accounts_;
  Shard::Outbox unsent_;
};

}  // namespace gradsum::ps
