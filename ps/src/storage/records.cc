#include "ps/src/storage/records.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace gradsum::ps {

// An array table starts with a hash index too, so that its memory follows its rows and not its
// height. One that evicts keeps it, since its rows are spread ever more thinly. A lean index stays
// until it is nearly as large as the array, and never larger, so the charge never falls.
Records::Records(const Options& options)
    : floats_(options.floats),
      expiry_(options.lifetime),
      store_(floats_ + (expiry_ ? 1 : 0)),
      array_entries_(static_cast<std::size_t>(options.height.value_or(0) / options.shards + 1)),
      array_from_(options.height && !expiry_ ? array_entries_ * (options.lean ? 11 : 1) / 32 + 1
                                             : SIZE_MAX),
      shards_(options.shards),
      lean_(options.lean),
      clock_(options.clock) {
  if (lean_) {
    index_ = std::make_unique<LeanIndex>(&store_);
  } else {
    index_ = std::make_unique<HashIndex>();
  }
}

std::size_t Records::bytes_if(std::size_t more, std::size_t floats) const {
  const std::size_t count = std::max<std::size_t>(totals_.peak, size() + more);
  const std::size_t index = count >= array_from_ ? ArrayIndex::bytes_for(array_entries_)
                            : lean_              ? LeanIndex::bytes_for(count)
                                                 : HashIndex::bytes_for(count);
  return RowStore::bytes_for(count, floats + (expiry_ ? 1 : 0)) + index +
         (expiry_ ? count * Expiry::slot_bytes : 0);
}

void Records::switch_to_array() {
  auto array = std::make_unique<ArrayIndex>(array_entries_, shards_);
  // Before the array's pages are touched, so that the two never take memory together.
  index_.reset();
  // No slot is vacant, since there have never been more records than now.
  for (std::uint32_t slot = store_.slots(); slot > 0; --slot) array->insert(store_.id(slot), slot);
  index_ = std::move(array);
}

void Records::resize(std::size_t kept, std::span<const float> rest) {
  dismiss_watchers();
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

std::size_t Records::find_rest(std::span<const std::int64_t> ids,
                               std::span<std::uint32_t> slots) const {
  const auto count_unknown = [&] {
    return static_cast<std::size_t>(std::ranges::count(slots, 0U));
  };
  const std::size_t unknown = count_unknown();
  if (unknown == 0) return 0;
  if (unknown == ids.size()) {
    find(ids, slots.data());
    return count_unknown();
  }
  constexpr std::size_t block = 512;
  // NOLINTBEGIN(*-member-init): each element is set before it is read.
  std::array<std::int64_t, block> wanted;
  std::array<std::size_t, block> places;
  std::array<std::uint32_t, block> found;
  // NOLINTEND(*-member-init)
  for (std::size_t next = 0; next < ids.size();) {
    std::size_t count = 0;
    for (; next < ids.size() && count < block; ++next) {
      wanted[count] = ids[next];
      places[count] = next;
      count += slots[next] == 0 ? 1 : 0;
    }
    find({wanted.data(), count}, found.data());
    for (std::size_t i = 0; i < count; ++i) slots[places[i]] = found[i];
  }
  return count_unknown();
}

std::uint32_t Records::insert(std::int64_t id, std::uint64_t stamp) {
  if (store_.is_full()) {
    const std::lock_guard lock(moving_);
    store_.prepare();
  }
  const std::uint32_t vacant = store_.prepare();
  const std::uint32_t slot = index_->insert(id, vacant);
  if (slot != vacant) return slot;
  const bool is_new_slot = slot > store_.slots();
  store_.add(id);
  totals_.peak = std::max<std::uint64_t>(totals_.peak, size());
  if (is_new_slot && size() == array_from_) switch_to_array();
  if (expiry_) {
    expiry_->file(slot, stamp, stamp < clock_);
    touch({&slot, 1}, stamp);
  }
  return slot;
}

void Records::erase(std::int64_t id) {
  const std::uint32_t slot = index_->erase(id);
  if (slot == 0) return;
  announce({&slot, 1});
  if (leaving_) leaving_(slot);
  store_.remove(slot);
}

void Records::dismiss_watchers() {
  for (Watcher* watcher : std::exchange(watchers_, {})) watcher->keep_all();
}

// A lifetime is below 2^31, so the low bits of a stamp and the clock give the rest.
void Records::touch(std::span<const std::uint32_t> slots, std::uint64_t stamp) {
  announce(slots);
  store_.mark_changed(slots);
  if (!expiry_) return;
  const auto low = static_cast<std::uint32_t>(stamp);
  for (const std::uint32_t slot : slots) std::memcpy(store_.row(slot) + floats_, &low, sizeof low);
}

std::uint64_t Records::stamp_at(const float* behind, std::uint64_t clock) {
  std::uint32_t low = 0;
  std::memcpy(&low, behind, sizeof low);
  return clock - static_cast<std::int32_t>(static_cast<std::uint32_t>(clock) - low);
}

float* Records::open(std::int64_t id, std::uint32_t slot, std::uint64_t stamp) {
  if (slot == 0) slot = insert(id, stamp);
  touch({&slot, 1}, stamp);
  return store_.row(slot);
}

void Records::advance(std::uint64_t clock, std::vector<std::int64_t>* dropped) {
  if (clock <= clock_) return;
  const std::size_t before = size();
  if (expiry_) {
    const auto stamp_of = [&](std::uint32_t slot) {
      return store_.holds(slot) ? std::optional(stamp(slot)) : std::nullopt;
    };
    expiry_->advance(clock, stamp_of, [&](std::span<const std::uint32_t> slots) {
      announce(slots);
      constexpr std::size_t ahead = 16;
      for (std::size_t i = 0; i < slots.size(); ++i) {
        if (i + ahead < slots.size()) index_->prefetch(store_.id(slots[i + ahead]));
        if (!store_.holds(slots[i])) continue;
        if (dropped != nullptr) dropped->push_back(store_.id(slots[i]));
        erase(store_.id(slots[i]));
      }
    });
  }
  clock_ = clock;
  totals_.expired += before - size();
}

}  // namespace gradsum::ps
