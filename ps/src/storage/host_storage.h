#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ps/src/storage/admission.h"
#include "ps/src/storage/first_values.h"
#include "ps/src/storage/records.h"
#include "ps/src/storage/row_format.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

class FarRows;

/// A table that the processor updates: its index, counts, expiry, first values and budget. Each id
/// with a row has a record, and a subclass says where that record's row lies. A row is near if it
/// has an address, and otherwise far.
class HostStorage : public RowStorage {
 public:
  void read(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots, Absent absent,
            float* out) final;
  void warm(std::span<const std::uint32_t> slots, std::size_t bytes_max) final;
  RowBlock get(const Array<std::int64_t>& ids, const Optimizer& optimizer) final;
  bool update(const RowGradients& gradients, const UpdateRule& rule) final;
  void put(const RowBlock& block, const Optimizer& optimizer) final;
  void erase(std::span<const std::int64_t> ids) override;
  std::span<const std::int64_t> advance(std::uint64_t clock) override;
  std::unique_ptr<Snapshot> snapshot(Selection selection) final;
  void mark_saved(std::uint32_t link) override;
  void restart_state(const Optimizer& optimizer) final;
  Usage usage() const override;
  void set_totals(const TableTotals& totals) final;
  std::size_t growth_for(std::size_t rows, std::size_t counts) const final;
  std::size_t growth_for(std::span<const std::int64_t> ids) const final;
  std::size_t growth_for(const Optimizer& optimizer) const final;

 protected:
  using Slots = std::span<const std::uint32_t>;

  /// With `far`, a record is one float that says where its row is, and otherwise the row itself.
  HostStorage(const TableOptions& table, std::uint64_t clock, StorageContext& context, bool far);

  /// The memory that the budget is charged with so many `more` rows, if each had so many floats.
  virtual std::size_t row_bytes_if(std::size_t more, std::size_t floats) const = 0;
  /// The address of each row, or `absent` for slot 0 and for far rows. Returns whether any is far.
  /// Threads may call this and visit_far() together.
  virtual bool locate(Slots slots, float* absent, float** rows) const = 0;
  /// Reads the far rows among these, and hands each over with its place in `slots`.
  virtual void visit_far(Slots /*slots*/,
                         const std::function<void(std::size_t, const float*)>& /*take*/) const {}
  /// For snapshots, or null if no row is ever far.
  virtual FarRows* far_rows() { return nullptr; }
  /// Makes each row its first `kept` floats followed by `rest`.
  virtual void resize_rows(std::size_t kept, std::span<const float> rest) = 0;

  // A write calls these in turn, all but the first for each piece of its batch.
  /// Returns the most rows of a piece. Throws Error if there is no room for so many `more` rows.
  virtual std::size_t begin_write(std::size_t /*more*/) { return SIZE_MAX; }
  /// Lets these rows be near together, with a new one for each slot 0.
  virtual void make_room(Slots /*slots*/) {}
  /// The row of a new record.
  virtual float* new_row(std::uint32_t slot) = 0;
  /// Brings the rows near. Those that will be `overwritten` need not keep their floats.
  virtual void bring_near(Slots /*slots*/, bool /*overwritten*/) {}
  virtual void note_push(Slots /*slots*/) {}

  Records& records() { return rows_; }
  const Records& records() const { return rows_; }
  std::size_t row_floats() const { return row_floats_; }
  std::size_t row_floats_with(const Optimizer& optimizer) const;
  /// The slot of each id, until the next call on any table of the shard. `known` may be empty.
  std::span<std::uint32_t> find(std::span<const std::int64_t> ids, Slots known = {});
  static std::size_t count_missing(const Records& records, std::span<const std::int64_t> ids);

 private:
  std::size_t state_floats() const { return row_floats_ - format_.value_floats; }
  std::size_t bytes_with(std::size_t rows, std::size_t counts) const;
  /// Takes from the budget what it needs with so many more rows and counts.
  void charge(std::size_t rows, std::size_t counts) { memory_.resize(bytes_with(rows, counts)); }
  /// Makes room for a row for each slot 0, and returns the most rows of a piece.
  std::size_t charge_missing(Slots slots);
  /// The addresses of near rows, for as long as find()'s slots.
  std::span<float*> addresses_of(Slots slots);
  /// Returns whether any row is far.
  bool read_block(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots, Absent absent,
                  float* out);
  bool update_found(const RowGradients& gradients, std::span<std::uint32_t> slots,
                    const UpdateRule& rule);
  void create(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots,
              const UpdateRule& rule);
  /// The rows of `block` from `first` on, one for each slot.
  void put_piece(const RowBlock& block, std::size_t first, std::span<std::uint32_t> slots,
                 const Optimizer& optimizer);
  void put_counts(const RowBlock& block);
  std::uint64_t stamp_in(const RowBlock& block, std::size_t i) const;
  /// What a read of the row would give if it were made now.
  void read_first(std::int64_t id, float* values) const;

  StorageContext& context_;
  RowFormat format_;
  std::size_t row_floats_;
  FirstValues first_values_;
  Records rows_;
  /// Null without a min_count.
  std::unique_ptr<Admission> admission_;
  MemoryBudget::Share memory_;
  /// Stands in for a row that has no address, so that the gather has no branch.
  std::vector<float> placeholder_;
  /// A row's first values, before they are rounded to bfloat16.
  std::vector<float> first_;
};

}  // namespace gradsum::ps
