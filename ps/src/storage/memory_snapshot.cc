#include "ps/src/storage/memory_snapshot.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

namespace gradsum::ps {
namespace {

class MemorySnapshot final : public Snapshot {
 public:
  MemorySnapshot(Records& records, const RowFormat* format, bool only_changed)
      : records_(records),
        format_(format),
        only_changed_(only_changed),
        size_(records.store().count(only_changed)),
        end_(records.store().slots()),
        watch_(records.watch([this](std::uint32_t slot) { keep(slot); })) {}

  std::size_t size() const override { return size_; }
  std::uint64_t end() const override { return end_; }

  RowBlock next(std::uint64_t& place, std::size_t count, Detail detail) const override {
    const bool has_rows = format_ != nullptr && detail != Detail::ids;
    const bool with_state = has_rows && detail == Detail::everything;
    const std::size_t state = with_state ? records_.floats() - format_->value_floats : 0;
    const std::size_t floats = has_rows ? format_->width + state : 0;
    count = std::min(count, size_);
    std::vector<std::int64_t> ids;
    std::vector<float> rows(count * floats);
    std::vector<std::uint64_t> stamps;
    std::vector<std::int32_t> counts;
    while (place < end_ && ids.size() < count) {
      const auto slot = static_cast<std::uint32_t>(++place);
      const auto kept = kept_.find(slot);
      const Record record = kept != kept_.end() ? kept->second.record : current(slot);
      if (record.floats == nullptr) continue;
      if (has_rows) {
        float* out = &rows[ids.size() * floats];
        format_->read(record.floats, out);
        std::copy_n(record.floats + format_->value_floats, state, out + format_->width);
      }
      if (format_ == nullptr) counts.push_back(std::bit_cast<std::int32_t>(*record.floats));
      if (records_.expire()) stamps.push_back(record.stamp);
      ids.push_back(record.id);
    }
    if (size_ == 0) place = end_;
    rows.resize(ids.size() * floats);
    return {Array(std::move(ids)), Array(std::move(rows)), with_state, Array(std::move(stamps)),
            Array(std::move(counts))};
  }

 private:
  struct Record {
    /// Null if the slot is no part of the snapshot.
    const float* floats = nullptr;
    std::int64_t id = 0;
    std::uint64_t stamp = 0;
  };
  struct Kept {
    Record record;
    std::vector<float> floats;
  };

  Record current(std::uint32_t slot) const {
    const RowStore& store = records_.store();
    if (!store.holds(slot) || (only_changed_ && !store.has_changed(slot))) return {};
    return {store.row(slot), store.id(slot), records_.expire() ? records_.stamp(slot) : 0};
  }

  /// The slot is about to be written, vacated or used again.
  void keep(std::uint32_t slot) {
    if (slot > end_ || kept_.contains(slot)) return;
    auto& [record, floats] = kept_[slot];
    record = current(slot);
    if (record.floats == nullptr) return;
    floats.assign(record.floats, record.floats + records_.floats());
    record.floats = floats.data();
  }

  const Records& records_;
  const RowFormat* format_;
  bool only_changed_;
  std::size_t size_;
  std::uint32_t end_;
  std::unordered_map<std::uint32_t, Kept> kept_;
  std::shared_ptr<void> watch_;
};

}  // namespace

std::unique_ptr<Snapshot> make_snapshot(Records& records, const RowFormat* format,
                                        bool only_changed) {
  return std::make_unique<MemorySnapshot>(records, format, only_changed);
}

}  // namespace gradsum::ps
