#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <optional>
#include <span>

// What the kernels of a training step work on. No such kernel waits for the stream, so the host
// does not know how many ids are distinct: it gives a tensor room for the most that there can be,
// and kernels read the number on the GPU. All tensors are contiguous, and of one stream.

namespace gradsum::gpu {

struct Ids {
  /// int64.
  Tensor ids;
  /// One int64, if only so many of them are there.
  Tensor count{};
};

/// A gradient for some distinct ids.
struct RowSums {
  Ids ids;
  /// float32, with a row for each id.
  Tensor values;
  /// int32: how often each id was pushed. With 0 it has no gradient, and its row is -0.
  Tensor counts;
};

/// Equal ids, grouped.
struct Batch {
  Tensor count() const { return facts.slice(0, facts.size() - 1, facts.size()); }

  /// In order of their shards.
  Tensor distinct;
  /// int64: for each position in the batch, its group.
  Tensor inverse;
  /// Group g holds positions[offsets[g]] up to positions[offsets[g + 1]], ascending. They are int64
  /// and int32.
  Tensor offsets;
  Tensor positions;
  /// int64: the largest id, read as unsigned; each shard's first group; the number of groups.
  Tensor facts;
};

/// A sum of rows for each segment. Absent index tensors stand for the identity; the others are
/// contiguous. The order of additions depends only on a segment's size.
struct SegmentSum {
  /// int64. Segment g has the entries from offsets[g] up to offsets[g + 1], perhaps none.
  Tensor offsets;
  /// At least the last offset. With 0, each segment is added in the order of its entries.
  std::int64_t entries = 0;
  /// One int64, if only so many of the segments are there.
  Tensor count{};
  /// int32: each entry's position.
  Tensor positions{};
  /// int64: each position's row of `values`, or -1 to leave it out.
  Tensor rows{};
  /// Of the sum_dtype: each position's factor.
  Tensor weights{};
  bool conjugate_weights = false;
  Tensor values;

  /// Of the values' dtype or its sum_dtype. It overlaps no input.
  Tensor out;
  /// int64 and distinct: each segment's row of `out`.
  Tensor targets{};
  bool accumulate = false;
};

/// One table's bags: those of its first feature, then those of its second, and so on.
struct BagShapes {
  struct Feature {
    /// int64: where each bag starts among all ids of the call, and where the last one ends.
    Tensor bounds;
    /// The stretch of those ids that belongs to this feature.
    std::int64_t first_id;
    std::int64_t ids;
  };

  /// All have equally many bags.
  std::span<const Feature> features;
  /// The table's ids, and their batch's `inverse`.
  Tensor ids;
  Tensor inverse;
  /// Absent, or a float32 factor for each id.
  Tensor weights{};
  bool mean = false;
  /// This id is left out of its bag.
  std::optional<std::int64_t> padding{};
};

/// The parts of a SegmentSum that pools bags, and of the one for its backward pass.
struct BagLayout {
  /// One int64, which is 1 if a feature's bounds fall or leave its ids. All bags are then empty.
  Tensor invalid;
  /// Where each bag starts among the table's ids, and where the last one ends.
  Tensor bounds;
  /// For each id, its group and its bag. Both are -1 if it is in no bag.
  Tensor groups;
  Tensor bags;
  /// Absent if all are 1.
  Tensor factors;
};

}  // namespace gradsum::gpu
