#pragma once

#include "kernels/src/gpu/batch.h"
#include "ps/src/gpu/slots.h"
#include "ps/src/storage/first_draws.h"

// The kernels between a table's index and its rows. They queue their work on their tensors' stream.
// Lists of slots are int32, and lists of addresses int64; both have gaps for ids that get nothing.

namespace gradsum::ps {

/// What a row has before its first update: `width` values, and then its state.
struct FirstRow {
  GRADSUM_HD float at(std::int64_t id, std::int64_t column) const {
    if (column < width) return draws.at(id, static_cast<std::uint64_t>(column));
    return column >= squares_begin && column < floats ? squares : 0;
  }

  FirstDraws draws;
  std::int64_t width = 0;
  /// With the state.
  std::int64_t floats = 0;
  /// The state is zeros up to this column, and `squares` from there on.
  std::int64_t squares_begin = 0;
  float squares = 0;
};

/// A table, as kernels see it.
struct TableView {
  SlotView rows;
  /// By slot, and the floats that lie at each.
  float* const* cells = nullptr;
  std::int64_t cell_floats = 0;
  /// The ids that are short of the min_count, and by slot how often each was pushed. Null without.
  SlotView waiting{};
  std::int32_t* counts = nullptr;
};

Tensor find_slots(const SlotView& index, const gpu::Ids& ids);

/// Fills `out`, whose rows may be shorter than the stored ones. An id without a slot gets `first`,
/// or NaNs if it is above `id_max`.
void read_rows(float* const* cells, const gpu::Ids& ids, const Tensor& slots, const FirstRow& first,
               std::uint64_t id_max, const Tensor& out);

/// Which ids are about to be written, and when that counts as having been.
struct Writes {
  /// Distinct.
  gpu::Ids ids;
  /// As in gpu::RowSums, or absent for ids that get a row whatever the min_count.
  Tensor counts{};
  std::int64_t min_count = 1;
  std::uint64_t stamp = 0;
  /// In its place, one int64 for each id.
  Tensor stamps{};
};

/// Counts and admits the ids, makes the rows that are new, and returns the addresses of all rows.
/// Both indexes have room for all of them.
Tensor open_rows(const TableView& table, const Writes& writes, const FirstRow& first);
/// Overwrites the start of each row at `addresses` with a row of `rows`.
void write_rows(const Tensor& addresses, const Tensor& rows);
/// Makes `writes.counts` those of the waiting ids.
void write_counts(const TableView& table, const Writes& writes);

/// Gives each live row of `slots` the values that it has in `from`, and the state of `first`. The
/// two may be the same.
void restart_rows(const Slots& slots, float* const* from, const TableView& to,
                  const FirstRow& first);

}  // namespace gradsum::ps
