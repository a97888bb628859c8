#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "ps/src/storage/memory_storage.h"

namespace gradsum::ps {

/// Rows in memory that pass for far away: each prefetch gives the ticket that `fetch` makes.
class SlowStorage final : public RowStorage {
 public:
  static MakeStorage maker(const std::function<Ticket()>& fetch) {
    return [fetch](const TableOptions& table, std::uint64_t clock, StorageContext& context) {
      return std::make_unique<SlowStorage>(make_memory_storage(table, clock, context), fetch);
    };
  }

  SlowStorage(std::unique_ptr<RowStorage> rows, std::function<Ticket()> fetch)
      : rows_(std::move(rows)), fetch_(std::move(fetch)) {}

  Ticket prefetch(std::span<const std::int64_t> /*ids*/, std::span<std::uint32_t> /*slots*/,
                  bool /*ahead*/) override {
    return fetch_();
  }
  void read(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots, Absent absent,
            float* out) override {
    rows_->read(ids, slots, absent, out);
  }
  RowBlock get(const Array<std::int64_t>& ids, const Optimizer& optimizer) override {
    return rows_->get(ids, optimizer);
  }
  bool update(const RowGradients& gradients, const UpdateRule& rule) override {
    return rows_->update(gradients, rule);
  }
  void put(const RowBlock& block, const Optimizer& optimizer) override {
    rows_->put(block, optimizer);
  }
  void erase(std::span<const std::int64_t> ids) override { rows_->erase(ids); }
  std::span<const std::int64_t> advance(std::uint64_t clock) override {
    return rows_->advance(clock);
  }
  std::unique_ptr<Snapshot> snapshot(Selection selection) override {
    return rows_->snapshot(selection);
  }
  void mark_saved(std::uint32_t link) override { rows_->mark_saved(link); }
  void restart_state(const Optimizer& optimizer) override { rows_->restart_state(optimizer); }
  Usage usage() const override { return rows_->usage(); }
  void set_totals(const TableTotals& totals) override { rows_->set_totals(totals); }
  std::size_t growth_for(std::size_t rows, std::size_t counts) const override {
    return rows_->growth_for(rows, counts);
  }
  std::size_t growth_for(std::span<const std::int64_t> ids) const override {
    return rows_->growth_for(ids);
  }
  std::size_t growth_for(const Optimizer& optimizer) const override {
    return rows_->growth_for(optimizer);
  }

 private:
  std::unique_ptr<RowStorage> rows_;
  std::function<Ticket()> fetch_;
};

}  // namespace gradsum::ps
