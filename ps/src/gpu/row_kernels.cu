#include "ps/src/gpu/row_kernels.h"

#include <limits>

#include "core/src/gpu/launch_rows.h"
#include "kernels/src/gpu/elements.h"

namespace gradsum::ps {
namespace {

using gpu::pointer_to;
using gpu::RowCount;

/// In place of a slot, what is to become of an id.
constexpr std::int32_t gets_row = SlotView::none;
constexpr std::int32_t gets_count = -2;
constexpr std::int32_t gets_nothing = -3;

struct WritesView {
  explicit WritesView(const Writes& writes)
      : rows(writes.ids.ids.size(), writes.ids.count),
        ids(pointer_to<std::int64_t>(writes.ids.ids)),
        counts(pointer_to<std::int32_t>(writes.counts)),
        stamp(writes.stamp),
        stamps(pointer_to<std::uint64_t>(writes.stamps)) {}

  GRADSUM_HD std::uint64_t stamp_of(std::int64_t i) const {
    return stamps != nullptr ? stamps[i] : stamp;
  }

  RowCount rows;
  const std::int64_t* ids;
  const std::int32_t* counts;
  std::uint64_t stamp;
  const std::uint64_t* stamps;
};

template <int lanes>
void read_lanes(float* const* cells, const gpu::Ids& ids, const Tensor& slots,
                const FirstRow& first, std::uint64_t id_max, const Tensor& out) {
  const std::int64_t width = out.shape()[1];
  const auto* wanted = pointer_to<std::int64_t>(ids.ids);
  const auto* found = pointer_to<std::int32_t>(slots);
  std::byte* rows = out.address();
  launch_rows(out.device(), RowCount(out.shape()[0], ids.count), width / lanes,
              [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t lane) {
                std::array<float, lanes> values{};
                if (found[i] != SlotView::none) {
                  values = gpu::load<float, lanes>(reinterpret_cast<std::byte*>(cells[found[i]]),
                                                   lane * lanes);
                } else {
                  for (int k = 0; k < lanes; ++k) {
                    values[k] = static_cast<std::uint64_t>(wanted[i]) > id_max
                                    ? std::numeric_limits<float>::quiet_NaN()
                                    : first.at(wanted[i], lane * lanes + k);
                  }
                }
                gpu::store<float, lanes>(rows, i * width + lane * lanes, values);
              });
}

/// For each id its slot, or what is to become of it. It counts the ids that wait already.
Tensor decide(const TableView& table, const Writes& writes) {
  const Device& stream = writes.ids.ids.device();
  const WritesView pushed(writes);
  const std::int64_t min_count = writes.min_count;
  Tensor decisions = Tensor::empty(writes.ids.ids.shape(), DType::int32, stream);
  auto* plan = pointer_to<std::int32_t>(decisions);
  launch_rows(stream, pushed.rows, 1, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t /*lane*/) {
    const std::int64_t pushes = pushed.counts != nullptr ? pushed.counts[i] : min_count;
    plan[i] = pushes == 0 ? gets_nothing : table.rows.find(pushed.ids[i]);
    if (plan[i] != gets_row || table.waiting.buckets == nullptr) return;
    const std::int32_t slot = table.waiting.find(pushed.ids[i]);
    if (slot == SlotView::none) {
      if (pushes < min_count) plan[i] = gets_count;
    } else if (pushes + table.counts[slot] < min_count) {
      table.counts[slot] += static_cast<std::int32_t>(pushes);
      table.waiting.touch(slot, pushed.stamp_of(i));
      plan[i] = gets_nothing;
    } else {
      table.waiting.erase(slot);
    }
  });
  return decisions;
}

}  // namespace

Tensor find_slots(const SlotView& index, const gpu::Ids& ids) {
  Tensor slots = Tensor::empty({ids.ids.size()}, DType::int32, ids.ids.device());
  auto* found = pointer_to<std::int32_t>(slots);
  const auto* wanted = pointer_to<std::int64_t>(ids.ids);
  launch_rows(slots.device(), RowCount(slots.size(), ids.count), 1,
              [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t /*lane*/) {
                found[i] = index.find(wanted[i]);
              });
  return slots;
}

void read_rows(float* const* cells, const gpu::Ids& ids, const Tensor& slots, const FirstRow& first,
               std::uint64_t id_max, const Tensor& out) {
  (gpu::Rows(out).has_packs(4) ? read_lanes<4> : read_lanes<1>)(cells, ids, slots, first, id_max,
                                                                out);
}

Tensor open_rows(const TableView& table, const Writes& writes, const FirstRow& first) {
  const Device& stream = writes.ids.ids.device();
  const WritesView pushed(writes);
  const Tensor decisions = decide(table, writes);
  const auto* plan = pointer_to<std::int32_t>(decisions);
  Tensor addresses = Tensor::empty(decisions.shape(), DType::int64, stream);
  auto* rows = pointer_to<float*>(addresses);
  launch_rows(stream, pushed.rows, 1, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t /*lane*/) {
    rows[i] = nullptr;
    if (plan[i] == gets_nothing) return;
    if (plan[i] == gets_count) {
      const std::int32_t slot = table.waiting.insert(pushed.ids[i]);
      table.waiting.touch(slot, pushed.stamp_of(i));
      table.counts[slot] = pushed.counts[i];
      return;
    }
    const std::int32_t slot = plan[i] == gets_row ? table.rows.insert(pushed.ids[i]) : plan[i];
    table.rows.touch(slot, pushed.stamp_of(i));
    rows[i] = table.cells[slot];
  });
  // Few rows are new in most steps, so a row has few threads, each of which writes many floats.
  constexpr std::int64_t lanes = 8;
  launch_rows(stream, pushed.rows, lanes, [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t lane) {
    if (plan[i] != gets_row) return;
    for (std::int64_t column = 4 * lane; column < table.cell_floats; column += 4 * lanes) {
      std::array<float, 4> values{};
      for (int k = 0; k < 4; ++k) values[k] = first.at(pushed.ids[i], column + k);
      gpu::store<float, 4>(reinterpret_cast<std::byte*>(rows[i]), column, values);
    }
  });
  return addresses;
}

void write_rows(const Tensor& addresses, const Tensor& rows) {
  auto* const* targets = pointer_to<float*>(addresses);
  const auto* given = pointer_to<float>(rows);
  const std::int64_t width = rows.shape()[1];
  launch_rows(rows.device(), RowCount(addresses.size()), width,
              [=] GRADSUM_KERNEL(std::int64_t i, std::int64_t column) {
                targets[i][column] = given[i * width + column];
              });
}

void write_counts(const TableView& table, const Writes& writes) {
  const WritesView given(writes);
  const Tensor slots = find_slots(table.waiting, writes.ids);
  const auto* found = pointer_to<std::int32_t>(slots);
  gpu::launch(slots.device(), slots.size(), [=] GRADSUM_KERNEL(std::int64_t i) {
    const std::int32_t slot =
        found[i] != SlotView::none ? found[i] : table.waiting.insert(given.ids[i]);
    table.waiting.touch(slot, given.stamp_of(i));
    table.counts[slot] = given.counts[i];
  });
}

void restart_rows(const Slots& slots, float* const* from, const TableView& to,
                  const FirstRow& first) {
  launch_rows(slots.ids().device(), RowCount(slots.size()), to.cell_floats,
              [=] GRADSUM_KERNEL(std::int64_t slot, std::int64_t column) {
                if (to.rows.flags[slot] == 0) return;
                to.cells[slot][column] =
                    column < first.width ? from[slot][column] : first.at(0, column);
              });
}

}  // namespace gradsum::ps
