#include "ps/src/disk/disk_storage.h"

#include <algorithm>
#include <string>

#include "core/src/fail.h"
#include "ps/src/disk/tiered_rows.h"
#include "ps/src/protocol/declaration.h"
#include "ps/src/storage/host_storage.h"

namespace gradsum::ps {
namespace {

class DiskStorage final : public HostStorage {
 public:
  DiskStorage(const TableOptions& table, std::uint64_t clock, StorageContext& context,
              DiskTier& tier)
      : HostStorage(table, clock, context, true),
        title_(title_of(table)),
        tiers_(tier, records(), row_floats()) {
    records().on_erase([this](std::uint32_t slot) { tiers_.drop(slot); });
  }
  DiskStorage(const DiskStorage&) = delete;
  DiskStorage& operator=(const DiskStorage&) = delete;
  ~DiskStorage() override { records().dismiss_watchers(); }

  Ticket prefetch(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots,
                  bool ahead) override {
    if (!tiers_.has_far_rows()) {
      tiers_.count_hits(ids.size());
      return {};
    }
    const Slots found = find(ids, slots);
    if (!slots.empty()) std::ranges::copy(found, slots.begin());
    return tiers_.fetch(found, ahead);
  }

  void erase(std::span<const std::int64_t> ids) override {
    tiers_.settle();
    HostStorage::erase(ids);
  }

  std::span<const std::int64_t> advance(std::uint64_t clock) override {
    tiers_.settle();
    return HostStorage::advance(clock);
  }

  void mark_saved(std::uint32_t link) override {
    HostStorage::mark_saved(link);
    tiers_.recount();
  }

  Usage usage() const override {
    Usage usage = HostStorage::usage();
    usage.memory_bytes += static_cast<std::int64_t>(tiers_.cache_bytes());
    usage.disk = tiers_.counters();
    return usage;
  }

  void reserve_disk(std::size_t rows) override {
    require_disk([&] { tiers_.reserve(rows); });
  }
  void reserve_disk(std::span<const std::int64_t> ids) override {
    reserve_disk(count_missing(records(), ids));
  }
  void try_disk(const Optimizer& optimizer, std::size_t more) override {
    require_disk([&] { tiers_.reserve_other(row_floats_with(optimizer), more); });
  }
  void reserve_disk_for_load(const Optimizer& optimizer, std::size_t rows) override {
    const std::size_t as_own = rows * LogFile::record_bytes_for(row_floats_with(optimizer)) /
                               LogFile::record_bytes_for(row_floats());
    require_disk([&] { tiers_.reserve(as_own - std::min(as_own, records().size())); });
  }
  void shrink_disk(std::size_t more) override { tiers_.shrink(more); }

 private:
  template <class Reserve>
  void require_disk(const Reserve& reserve) const try {
    reserve();
  } catch (const Error& error) {
    fail("the spill disk cannot take more of {}: {}", title_, error.what());
  }

  std::size_t row_bytes_if(std::size_t more, std::size_t floats) const override {
    const std::size_t rows =
        std::max<std::size_t>(records().totals().peak, records().size() + more);
    return records().bytes_with(more) + tiers_.charged_bytes(rows, floats);
  }
  bool locate(Slots slots, float* absent, float** rows) const override {
    return tiers_.locate(slots, absent, rows);
  }
  void visit_far(Slots slots,
                 const std::function<void(std::size_t, const float*)>& take) const override {
    tiers_.visit_far(slots, take);
  }
  FarRows* far_rows() override { return &tiers_; }
  void resize_rows(std::size_t kept, std::span<const float> rest) override {
    tiers_.settle();
    records().dismiss_watchers();
    tiers_.resize(kept, rest);
  }

  std::size_t begin_write(std::size_t more) override {
    tiers_.settle();
    require_disk([&] { tiers_.reserve(more); });
    // A snapshot may have borrowed memory meanwhile.
    tiers_.make_room({});
    return tiers_.rows_at_once();
  }
  void make_room(Slots slots) override { tiers_.make_room(slots); }
  float* new_row(std::uint32_t slot) override { return tiers_.new_row(slot); }
  void bring_near(Slots slots, bool overwritten) override { tiers_.bring_near(slots, overwritten); }
  void note_push(Slots slots) override { tiers_.note_push(slots); }

  std::string title_;
  TieredRows tiers_;
};

}  // namespace

std::unique_ptr<RowStorage> make_disk_storage(const TableOptions& table, std::uint64_t clock,
                                              StorageContext& context, DiskTier& tier) {
  return std::make_unique<DiskStorage>(table, clock, context, tier);
}

}  // namespace gradsum::ps
