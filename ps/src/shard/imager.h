#pragma once

#include <vector>

#include "ps/src/shard/shard.h"

namespace gradsum::ps {

/// Copies all of a shard but the contents of its tables, for a replica that is to catch up.
class ShardImager {
 public:
  /// A new shard that takes these in order is `shard` with empty tables. Slices then fill them.
  static std::vector<Image> describe(const Shard& shard);
  /// Throws Error if the image makes no sense.
  static void take(Shard& shard, Image image);
};

}  // namespace gradsum::ps
