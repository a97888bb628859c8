#include "ps/src/server/records.h"

#include <algorithm>
#include <cstring>

namespace gradsum::ps {
namespace {

std::unique_ptr<RowIndex> make_index(const Records::Options& options, const RowStore& store) {
  if (options.index == Records::Index::lean) return std::make_unique<LeanIndex>(store);
  if (options.index == Records::Index::hash) return std::make_unique<HashIndex>();
  return std::make_unique<ArrayIndex>(options.height, options.shards);
}

}  // namespace

Records::Records(const Options& options)
    : floats_(options.floats),
      expiry_(options.lifetime),
      store_(floats_ + (expiry_ ? 1 : 0)),
      index_(make_index(options, store_)),
      clock_(options.clock) {}

std::size_t Records::bytes_with(std::size_t more) const {
  const std::size_t count = std::max<std::size_t>(totals_.peak, size() + more);
  if (count == 0) return 0;
  return store_.bytes_for(count) + index_->bytes_for(count) +
         (expiry_ ? count * Expiry::slot_bytes : 0);
}

std::size_t Records::bytes_if(std::size_t floats) const {
  const std::size_t count = std::max<std::size_t>(totals_.peak, size());
  return bytes_with(0) + count * floats * sizeof(float) - count * floats_ * sizeof(float);
}

void Records::resize(std::size_t kept, std::span<const float> rest) {
  const std::size_t floats = kept + rest.size();
  const std::size_t stamp_floats = expiry_ ? 1 : 0;
  std::optional<RowStore> other;
  if (floats != floats_) other = store_.with_row_floats(floats + stamp_floats);
  for (std::uint32_t slot = store_.slots(); slot > 0; --slot) {
    float* row = store_.row(slot);
    if (other) {
      std::memcpy(other->row(slot), row, kept * sizeof(float));
      std::memcpy(other->row(slot) + floats, row + floats_, stamp_floats * sizeof(float));
      row = other->row(slot);
    }
    std::ranges::copy(rest, row + kept);
  }
  if (other) store_ = std::move(*other);
  floats_ = floats;
}

std::pair<std::uint32_t, bool> Records::insert(std::int64_t id, std::uint64_t stamp) {
  const std::uint32_t vacant = store_.prepare();
  const std::uint32_t slot = index_->insert(id, vacant);
  if (slot != vacant) return {slot, false};
  store_.add(id);
  totals_.peak = std::max<std::uint64_t>(totals_.peak, size());
  if (expiry_) {
    expiry_->file(slot, stamp, stamp < clock_);
    touch({&slot, 1}, stamp);
  }
  return {slot, true};
}

void Records::erase(std::int64_t id) {
  if (const std::uint32_t slot = index_->erase(id); slot != 0) store_.remove(slot);
}

// A lifetime is below 2^31, so the low bits of a stamp and the clock give the rest.
void Records::touch(std::span<const std::uint32_t> slots, std::uint64_t stamp) {
  store_.mark_changed(slots);
  if (!expiry_) return;
  const auto low = static_cast<std::uint32_t>(stamp);
  for (const std::uint32_t slot : slots) std::memcpy(store_.row(slot) + floats_, &low, sizeof low);
}

std::uint64_t Records::stamp(std::uint32_t slot) const {
  std::uint32_t low = 0;
  std::memcpy(&low, store_.row(slot) + floats_, sizeof low);
  return clock_ - static_cast<std::int32_t>(static_cast<std::uint32_t>(clock_) - low);
}

float* Records::restore(std::int64_t id, std::uint64_t stamp) {
  stamp = std::min(stamp, clock_);
  const std::uint32_t slot = insert(id, stamp).first;
  touch({&slot, 1}, stamp);
  return store_.row(slot);
}

bool Records::advance(std::uint64_t clock) {
  if (clock <= clock_) return false;
  const std::size_t before = size();
  if (expiry_) {
    const auto stamp_of = [&](std::uint32_t slot) {
      return store_.holds(slot) ? std::optional(stamp(slot)) : std::nullopt;
    };
    expiry_->advance(clock, stamp_of, [&](std::span<const std::uint32_t> slots) {
      constexpr std::size_t ahead = 16;
      for (std::size_t i = 0; i < slots.size(); ++i) {
        if (i + ahead < slots.size()) index_->prefetch(store_.id(slots[i + ahead]));
        if (store_.holds(slots[i])) erase(store_.id(slots[i]));
      }
    });
  }
  clock_ = clock;
  totals_.expired += before - size();
  return size() != before;
}

}  // namespace gradsum::ps
