// A segment is cut, from its start, into pieces of 32 entries, those into pieces of 32 pieces, and
// so on. One launch for each level sums all whole pieces, so a very hot id is spread over many
// threads. The last launch adds a segment's largest pieces, then the smaller ones after them, and
// then the entries left over: never more than 31 of a kind. Whole pieces of length L do not
// overlap, so the one that starts at entry e can own place e / L of its level, and no count has to
// reach the host.

#include <vector>

#include "core/src/gpu/launch_rows.h"
#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

constexpr int piece_bits = 5;
/// 32^7 exceeds the number of ids in a batch.
constexpr int levels_max = 7;

struct Plan {
  const std::int64_t* offsets;
  RowCount segments;
  const std::int32_t* positions;
  const std::int64_t* rows;
  const std::byte* weights;
  bool conjugate_weights;
  Rows values;
  Rows out;
  const std::int64_t* targets;
  bool accumulate;
  bool out_wide;
  /// Level 0 is the entries themselves.
  std::array<std::byte*, levels_max> pieces{};
  int top_level = 0;
  /// The level that a launch writes; 0 for the output.
  int level = 0;
};

/// A thread has `lanes` columns of one piece or segment.
template <class T, int lanes>
struct SumSegments {
  using Sum = std::array<Wide<T>, lanes>;

  GRADSUM_HD std::int64_t width() const { return plan.values.columns.count(); }

  /// -0 changes no bit of what it is added to.
  GRADSUM_HD Sum nothing() const {
    Sum zeros{};
    for (int lane = 0; lane < lanes; ++lane) zeros[lane] = -zeros[lane];
    return zeros;
  }

  GRADSUM_HD Sum entry(std::int64_t index, std::int64_t column_offset) const {
    const std::int64_t position = plan.positions != nullptr ? plan.positions[index] : index;
    const std::int64_t row = plan.rows != nullptr ? plan.rows[position] : position;
    if (row < 0) return nothing();
    Sum values = load<T, lanes>(plan.values.data, row * plan.values.stride + column_offset);
    if (plan.weights == nullptr) return values;
    const Wide<T> weight = load<Wide<T>, 1>(plan.weights, position)[0];
    for (int lane = 0; lane < lanes; ++lane) {
      values[lane] = values[lane] * (plan.conjugate_weights ? conjugate(weight) : weight);
    }
    return values;
  }

  /// The entries from `begin` up to `end`, in pieces of at most `level`.
  GRADSUM_HD Sum sum(std::int64_t begin, std::int64_t end, int level, std::int64_t column) const {
    Sum total = begin < end ? nothing() : Sum{};
    for (; level > 0; --level) {
      const int bits = level * piece_bits;
      for (; (end - begin) >> bits != 0; begin += std::int64_t{1} << bits) {
        add_to(total, load<Wide<T>, lanes>(plan.pieces[level], (begin >> bits) * width() + column));
      }
    }
    const std::int64_t column_offset = plan.values.columns(column)[0];
    for (; begin < end; ++begin) add_to(total, entry(begin, column_offset));
    return total;
  }

  GRADSUM_HD void operator()(std::int64_t place, std::int64_t lane) const {
    const std::int64_t column = lane * lanes;
    if (plan.level > 0) {
      // A piece that starts in this place covers the place's last entry.
      const int bits = plan.level * piece_bits;
      const std::int64_t last = ((place + 1) << bits) - 1;
      const std::int64_t segments = plan.segments.get();
      if (last < plan.offsets[0] || last >= plan.offsets[segments]) return;
      const std::int64_t* segment = plan.offsets + segment_of(plan.offsets, segments, last);
      const std::int64_t begin = segment[0] + ((last - segment[0]) >> bits << bits);
      const std::int64_t end = begin + (std::int64_t{1} << bits);
      if (end > segment[1]) return;
      store<Wide<T>, lanes>(plan.pieces[plan.level], place * width() + column,
                            sum(begin, end, plan.level - 1, column));
      return;
    }
    const Sum total = sum(plan.offsets[place], plan.offsets[place + 1], plan.top_level, column);
    const std::int64_t row = plan.targets != nullptr ? plan.targets[place] : place;
    const std::int64_t offset = row * plan.out.stride + plan.out.columns(column)[0];
    if (plan.out_wide) {
      store<Wide<T>, lanes>(plan.out.data, offset, total, plan.accumulate);
    } else {
      store<T, lanes>(plan.out.data, offset, total, plan.accumulate);
    }
  }

  Plan plan;
};

template <class T, int lanes>
void run_levels(Plan plan, const SegmentSum& sum) {
  const Device& device = sum.out.device();
  const std::int64_t width = plan.values.columns.count();
  std::vector<Tensor> held;
  for (std::int64_t places = sum.entries >> piece_bits; places > 0; places >>= piece_bits) {
    plan.level = ++plan.top_level;
    held.push_back(Tensor::empty({places, width}, sum_dtype(sum.values.dtype()), device));
    plan.pieces[plan.level] = held.back().address();
    launch_rows(device, RowCount(places), width / lanes, SumSegments<T, lanes>{plan});
  }
  plan.level = 0;
  launch_rows(device, plan.segments, width / lanes, SumSegments<T, lanes>{plan});
}

}  // namespace

void sum_segments(const SegmentSum& sum) {
  const Plan plan = {.offsets = pointer_to<std::int64_t>(sum.offsets),
                     .segments = RowCount(sum.offsets.size() - 1, sum.count),
                     .positions = pointer_to<std::int32_t>(sum.positions),
                     .rows = pointer_to<std::int64_t>(sum.rows),
                     .weights = sum.weights.address(),
                     .conjugate_weights = sum.conjugate_weights,
                     .values = Rows(sum.values),
                     .out = Rows(sum.out),
                     .targets = pointer_to<std::int64_t>(sum.targets),
                     .accumulate = sum.accumulate,
                     .out_wide = sum.out.dtype() != sum.values.dtype()};
  visit_elements(sum.values.dtype(), [&](auto type) {
    using T = typename decltype(type)::type;
    if (plan.values.has_packs(pack_lanes<T>) && plan.out.has_packs(pack_lanes<T>)) {
      run_levels<T, pack_lanes<T>>(plan, sum);
    } else {
      run_levels<T, 1>(plan, sum);
    }
  });
}

}  // namespace gradsum::gpu
