#pragma once

#include <string>

namespace gradsum::ps {

/// Who does what among the ranks of a job. Worker w is rank w.
struct Roles {
  int workers() const { return ranks - servers; }
  int shards() const { return servers > 0 ? servers : ranks; }
  int rank_of_shard(int shard) const { return shard + ranks - shards(); }
  /// Negative for a rank that holds none.
  int shard_of_rank(int of) const { return of - rank_of_shard(0); }
  std::string name_shard(int shard) const {
    if (servers == 0) return "worker " + std::to_string(shard);
    return "server " + std::to_string(shard) + " (rank " + std::to_string(rank_of_shard(shard)) +
           ")";
  }

  int rank = 0;
  int ranks = 1;
  int servers = 0;
  /// How many lower ranks are on this one's host.
  int local_rank = 0;
};

}  // namespace gradsum::ps
