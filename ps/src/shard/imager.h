#pragma once

#include <vector>

#include "ps/src/shard/shard.h"

namespace gradsum::ps {

/// Copies all of a shard but the contents of its tables, for a replica that is to catch up.
class ShardImager {
 public:
  /// The images from which a new shard rebuilds `shard`. Slices then bring the tables' rows.
  static std::vector<Image> describe(const Shard& shard);
  /// Throws Error if the image makes no sense.
  static void take(Shard& shard, Image image);
};

}  // namespace gradsum::ps
