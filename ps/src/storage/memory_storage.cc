#include "ps/src/storage/memory_storage.h"

#include "ps/src/storage/host_storage.h"

namespace gradsum::ps {
namespace {

/// Each record is its row.
class MemoryStorage final : public HostStorage {
 public:
  MemoryStorage(const TableOptions& table, std::uint64_t clock, StorageContext& context)
      : HostStorage(table, clock, context, false) {}

 private:
  std::size_t row_bytes_if(std::size_t more, std::size_t floats) const override {
    return records().bytes_if(more, floats);
  }
  bool locate(Slots slots, float* absent, float** rows) const override {
    records().store().locate(slots, absent, rows);
    return false;
  }
  void resize_rows(std::size_t kept, std::span<const float> rest) override {
    records().resize(kept, rest);
  }
  float* new_row(std::uint32_t slot) override { return records().store().row(slot); }
};

}  // namespace

std::unique_ptr<RowStorage> make_memory_storage(const TableOptions& table, std::uint64_t clock,
                                                StorageContext& context) {
  return std::make_unique<MemoryStorage>(table, clock, context);
}

}  // namespace gradsum::ps
