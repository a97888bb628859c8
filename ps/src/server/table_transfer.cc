// How a table's contents leave it and enter it, for replicas and checkpoints.

#include <algorithm>
#include <cstring>

#include "ps/src/server/copying.h"
#include "ps/src/server/table_store.h"

namespace gradsum::ps {
namespace {

/// A slice's place. The first two are TableStore::Kind.
enum SliceStage : std::uint8_t { counts_stage, rows_stage, totals_stage };

/// Nothing when all slots that there were at the start have been passed.
std::optional<Slice> copy_records(const Records& records, CopyPlace& place, std::size_t bytes) {
  const RowStore& store = records.store();
  place.end = std::min<std::uint64_t>(place.end.value_or(UINT64_MAX), store.slots());
  const std::size_t record_bytes = records.floats() * sizeof(float);
  const std::size_t most = std::max<std::size_t>(bytes / store.bytes_for(1), 1);
  std::vector<std::int64_t> ids;
  std::vector<std::byte> contents;
  std::vector<std::uint64_t> stamps;
  while (place.next < *place.end && ids.size() < most) {
    const auto slot = static_cast<std::uint32_t>(++place.next);
    if (!store.holds(slot)) continue;
    ids.push_back(store.id(slot));
    const auto* first = reinterpret_cast<const std::byte*>(store.row(slot));
    contents.insert(contents.end(), first, first + record_bytes);
    if (records.expire()) stamps.push_back(records.stamp(slot));
  }
  if (ids.empty()) return std::nullopt;
  return Slice{.place = place.stage,
               .arrays = {to_bytes(std::move(ids)), Bytes(std::move(contents)),
                          to_bytes(std::move(stamps))}};
}

}  // namespace

// The replica has seen some of the pushes, so it has a row only where the source has one, and a
// count only where the source has a row or a count. An id that is new to the source therefore
// starts alike on both, and one that is alike stays so. Records never move, so each stage meets
// all that were there when it began and still are. A count can turn into a row, so counts go first.
std::optional<Slice> TableStore::copy_out(CopyPlace& place, std::size_t bytes) const {
  for (; place.stage < totals_stage; place = {.stage = place.stage + 1}) {
    const Records* records = place.stage == rows_stage ? &rows_ : counts();
    if (records == nullptr) continue;
    if (std::optional<Slice> slice = copy_records(*records, place, bytes)) return slice;
  }
  if (place.stage > totals_stage) return std::nullopt;
  std::vector<Records::Totals> totals = {rows_.totals()};
  if (admission_) totals.push_back(counts()->totals());
  return Slice{.place = place.stage++, .arrays = {to_bytes(std::move(totals))}};
}

void TableStore::copy_in(const Slice& slice) {
  if (slice.place == totals_stage) {
    const auto totals = array_of<Records::Totals>(slice, 0);
    const auto possible = [](const Records::Totals& each) { return each.peak <= UINT32_MAX; };
    require_fit(totals.size() == (admission_ ? 2 : 1) && std::ranges::all_of(totals, possible),
                slice);
    rows_.set_totals(totals[0]);
    if (admission_) admission_->counts().set_totals(totals[1]);
    return memory_.resize(bytes_with(0, 0));
  }
  require_fit(slice.place == rows_stage || (slice.place == counts_stage && admission_), slice);
  const auto ids = array_of<std::int64_t>(slice, 0);
  const auto contents = array_of<std::byte>(slice, 1);
  const auto stamps = array_of<std::uint64_t>(slice, 2);
  const std::size_t bytes = (slice.place == rows_stage ? rows_.floats() : 1) * sizeof(float);
  require_fit(
      contents.size() == ids.size() * bytes && stamps.size() == (rows_.expire() ? ids.size() : 0),
      slice);
  const std::span<float* const> records = place(static_cast<Kind>(slice.place), ids, stamps);
  for (std::size_t i = 0; i < ids.size(); ++i) std::memcpy(records[i], &contents[i * bytes], bytes);
}

std::span<float* const> TableStore::place(Kind kind, std::span<const std::int64_t> ids,
                                          std::span<const std::uint64_t> stamps) {
  require_ids(ids, "load");
  forget_pulls();
  const bool are_rows = kind == Kind::rows;
  Records& records = are_rows ? rows_ : admission_.value().counts();
  slots_.resize(ids.size());
  addresses_.resize(ids.size());
  records.find(ids, slots_.data());
  const auto missing = static_cast<std::size_t>(std::ranges::count(slots_, 0U));
  memory_.resize(are_rows ? bytes_with(missing, 0) : bytes_with(0, missing));
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (are_rows && admission_) admission_->counts().erase(ids[i]);
    addresses_[i] = records.restore(ids[i], stamps.empty() ? records.clock() : stamps[i]);
  }
  return addresses_;
}

void TableStore::read_values(const float* row, float* values) const {
  if (narrow_) return narrow_->read(row, values);
  std::copy_n(row, width_, values);
}

void TableStore::write_values(const float* values, float* row) const {
  if (narrow_) return narrow_->write(values, row);
  std::copy_n(values, width_, row);
}

void TableStore::forget_changes() {
  rows_.forget_changes();
  if (admission_) admission_->counts().forget_changes();
}

}  // namespace gradsum::ps
