#pragma once

#include <set>
#include <string>

#include "ps/src/shard/shard.h"

namespace gradsum::ps {

/// What the final save asks of a shard whose job has ended. The shard gets no more requests.
class ShardEnding {
 public:
  /// Drops a save or a load that the job was waiting for, and says how far the shard has come.
  static Position end(Shard& shard);
  /// Applies the staged steps that `target` has committed, and drops the tables that it lacks.
  static void catch_up(Shard& shard, const Position& target);
  /// What the job has trained and this shard does not hold.
  static std::set<std::string> lacks(const Shard& shard);
};

}  // namespace gradsum::ps
