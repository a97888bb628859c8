#include "ps/src/disk/tiered_rows.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include <array>
#include <bit>
#include "core/src/fail.h"
#include "core/src/hash.h"
#include "ps/src/system/backoff.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t places_block = 256;

std::int64_t ns_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

}  // namespace

struct TieredRows::Fetch {
  /// The slots whose rows go to the cells from `first` on.
  std::uint32_t first = 0;
  std::vector<std::uint32_t> slots{};
  /// Those that are not done.
  std::vector<LogFile::Read> reads{};
  bool ahead = false;
  std::future<void> done{};
};

TieredRows::TieredRows(DiskTier& tier, Records& records, std::size_t floats)
    : tier_(tier), records_(records), cells_(floats), log_(tier.logs(), records, floats, traffic_) {
  tier_.add(*this);
}

TieredRows::~TieredRows() {
  settle();
  tier_.recount(cache_bytes_, 0);
  tier_.remove(*this);
}

template <class Work>
void TieredRows::on_disk(const Work& work) const try {
  const Clock::time_point start = Clock::now();
  work();
  wait_ns_ += ns_since(start);
} catch (const Error& error) {
  tier_.note_failure(error.what());
  throw;
}

std::size_t TieredRows::charged_bytes(std::size_t rows, std::size_t floats) const {
  return Cells::bytes_for(std::min(rows, tier_.small_table_bytes() / Cells::cell_bytes_for(floats)),
                          floats);
}

std::size_t TieredRows::cache_bytes_with(std::size_t cells) const {
  const std::size_t bytes = cells_.bytes_with(cells);
  return bytes - std::min(bytes, charged_bytes(SIZE_MAX, floats())) +
         (is_small() ? 0 : records_.store().marks_bytes());
}

void TieredRows::recount() {
  const std::size_t before = std::exchange(cache_bytes_, cache_bytes_with(0));
  tier_.recount(before, cache_bytes_);
}

DiskCounters TieredRows::counters() const {
  return {static_cast<std::int64_t>(log_.rows()),
          static_cast<std::int64_t>(log_.file_bytes()),
          hits_,
          misses_,
          traffic_->read_bytes,
          traffic_->written_bytes,
          wait_ns_};
}

std::size_t TieredRows::window_rows() const {
  constexpr std::size_t bookkeeping_bytes = 2 * sizeof(LogFile::Read);
  return tier_.window_bytes() / (floats() * sizeof(float) + bookkeeping_bytes) + 1;
}

std::size_t TieredRows::rows_at_once() const {
  return tier_.cache_bytes_max() / 2 / Cells::cell_bytes_for(floats()) + 1;
}

// A block's records are all asked for before the first is read, so that their misses overlap.
template <class Take>
void TieredRows::for_places(Slots slots, const Take& take) const {
  std::array<float*, places_block> records;  // NOLINT(*-member-init): set before they are read.
  std::array<Place, places_block> places;
  float absent = std::bit_cast<float>(Place());
  for (std::size_t first = 0; first < slots.size(); first += places_block) {
    const Slots own = slots.subspan(first, std::min(places_block, slots.size() - first));
    if (cells_follow_slots_) {
      for (std::size_t i = 0; i < own.size(); ++i)
        places[i] = own[i] != 0 ? Place::in_cell(own[i] - 1) : Place();
    } else {
      records_.store().locate(own, &absent, records.data());
      for (std::size_t i = 0; i < own.size(); ++i) __builtin_prefetch(records[i]);
      for (std::size_t i = 0; i < own.size(); ++i) places[i] = Place::at(records[i]);
    }
    take(first, std::span<const Place>(places.data(), own.size()));
  }
}

bool TieredRows::locate(Slots slots, float* absent, float** rows) const {
  float* const cells = cells_.row(0);
  const std::size_t floats = cells_.floats();
  bool any_far = false;
  for_places(slots, [&](std::size_t first, std::span<const Place> places) {
    for (const Place place : places)
      rows[first++] = place.is_near() ? cells + place.number() * floats : absent;
    any_far = any_far || std::ranges::count(places, true, &Place::is_far) > 0;
  });
  return any_far;
}

std::size_t TieredRows::count_far(Slots slots) const {
  std::size_t far = 0;
  for_places(slots, [&](std::size_t /*first*/, std::span<const Place> places) {
    far += std::ranges::count(places, true, &Place::is_far);
  });
  return far;
}

std::vector<LogFile::Read> TieredRows::copy_near(Slots slots, float* out) const {
  std::vector<LogFile::Read> reads;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == 0) continue;
    const Place place = Place::of(records_, slots[i]);
    place.is_far() ? reads.push_back(log_.read_of(place.number(), slots[i], out + i * floats()))
                   : void(std::copy_n(cells_.row(place.number()), floats(), out + i * floats()));
  }
  return reads;
}

void TieredRows::copy(Slots slots, float* out) const {
  std::vector<LogFile::Read> reads = copy_near(slots, out);
  if (!reads.empty()) on_disk([&] { log_.file()->read(reads); });
}

FarRows::Rest TieredRows::begin_copy(Slots slots, float* out) const {
  return [file = log_.file(), reads = copy_near(slots, out), out, floats = floats()]() mutable {
    std::vector<std::size_t> missed;
    try {
      if (!reads.empty()) file->read(reads);
    } catch (const Error&) {
      for (const LogFile::Read& each : reads) missed.push_back((each.row - out) / floats);
    }
    return missed;
  };
}

void TieredRows::visit_far(Slots slots,
                           const std::function<void(std::size_t, const float*)>& take) const {
  const std::size_t piece = window_rows() / 4 + 1;
  std::vector<std::size_t> places;
  std::vector<std::uint32_t> far;
  std::vector<float> rows;
  for (std::size_t next = 0; next < slots.size(); places.clear(), far.clear()) {
    for (; next < slots.size() && far.size() < piece; ++next) {
      if (slots[next] == 0 || !Place::of(records_, slots[next]).is_far()) continue;
      places.push_back(next);
      far.push_back(slots[next]);
    }
    rows.resize(far.size() * floats());
    copy(far, rows.data());
    for (std::size_t i = 0; i < far.size(); ++i) take(places[i], &rows[i * floats()]);
  }
}

template <class Change>
void TieredRows::change_use(Slots slots, const Change& change) {
  Use* const uses = cells_.uses();
  for_places(slots, [&](std::size_t /*first*/, std::span<const Place> places) {
    for (const Place place : places)
      __builtin_prefetch(uses + (place.is_near() ? place.number() : 0));
    for (const Place place : places) {
      if (place.is_near()) uses[place.number()] = change(uses[place.number()]);
    }
  });
}

template <class Change>
void TieredRows::count_use(Slots slots, const Change& change) {
  constexpr std::uint64_t calm_calls_min = 16;
  constexpr std::uint64_t one_in = 8;
  tier_.count_uses(slots.size() * Cells::cell_bytes_for(floats()));
  if (++calm_calls_ < calm_calls_min) return change_use(slots, change);
  for (std::size_t first = 0; first < slots.size(); first += places_block) {
    if (mix(mix(calm_calls_) + first) % one_in == 0)
      change_use(slots.subspan(first, std::min(places_block, slots.size() - first)), change);
  }
}

bool TieredRows::evict_for(std::size_t cells) {
  recount();
  return tier_.make_room(this, cells, [&] { return cache_bytes_with(cells) - cache_bytes_; });
}

void TieredRows::reserve_cells(std::size_t cells) {
  if (cells_.has_room(cells)) return;
  settle();
  const auto pin = records_.pin();
  cells_.reserve(cells);
}

TieredRows::Fetch TieredRows::plan(Slots slots, std::size_t count) {
  Fetch fetch = {.first = cells_.size()};
  fetch.slots.reserve(count);
  fetch.reads.reserve(count);
  for (std::size_t i = 0; i < slots.size() && fetch.slots.size() < count; ++i) {
    const Place place = slots[i] != 0 ? Place::of(records_, slots[i]) : Place();
    if (!place.is_far()) continue;
    fetch.slots.push_back(slots[i]);
    fetch.reads.push_back(log_.read_of(place.number(), slots[i], cells_.row(cells_.add())));
  }
  recount();
  return fetch;
}

// A row that was asked for twice is near by the second time, and that cell stays vacant.
void TieredRows::install(const Fetch& fetch, Use use) {
  const auto pin = records_.pin();
  for (std::uint32_t i = 0; i < fetch.slots.size(); ++i) {
    const Place place = Place::of(records_, fetch.slots[i]);
    if (!place.is_far()) continue;
    log_.release(place.number());
    cells_.fill(fetch.first + i, fetch.slots[i], use);
    Place::in_cell(fetch.first + i).give_to(records_, fetch.slots[i]);
  }
}

RowStorage::Ticket TieredRows::fetch(Slots slots, bool ahead) {
  const std::size_t far = count_far(slots);
  if (far > 0) calm_calls_ = 0;
  count_use(slots, [](Use use) { return use.warmer().awaited(); });
  count_hits(slots.size() - far);
  misses_ += static_cast<std::int64_t>(far);
  if (far == 0) return {};
  const std::size_t count = std::min(far, rows_at_once());
  while (evict_for(count)) {
  }
  reserve_cells(count);
  const auto fetch = std::make_shared<Fetch>(plan(slots, count));
  fetch->ahead = ahead;
  fetch->done = tier_.fetch([this, own = fetch.get(), file = log_.file()] {
    const Clock::time_point start = Clock::now();
    file->read(own->reads);
    if (!own->ahead) wait_ns_ += ns_since(start);
  });
  fetches_.push_back(fetch);
  // Once it is settled, nothing else holds it, so the ticket may outlive the table.
  return [this, unsettled = std::weak_ptr(fetch)](bool wait) {
    const auto is_running = [](const std::shared_ptr<Fetch>& each) {
      return each->done.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
    };
    while (!unsettled.expired() && (wait || !is_running(fetches_.front()))) settle_oldest();
    return unsettled.expired();
  };
}

void TieredRows::settle_oldest() {
  const std::shared_ptr<Fetch> fetch = std::move(fetches_.front());
  fetches_.pop_front();
  const Clock::time_point start = Clock::now();
  fetch->done.wait();
  if (fetch->ahead) wait_ns_ += ns_since(start);
  if (fetch->reads.empty()) install(*fetch, Use::fresh().warmer().awaited());
}

void TieredRows::settle() {
  while (!fetches_.empty()) settle_oldest();
}

void TieredRows::make_room(Slots slots) {
  const auto missing = static_cast<std::size_t>(std::ranges::count(slots, 0U));
  piece_far_ = count_far(slots);
  if (piece_far_ > 0) calm_calls_ = 0;
  recount();
  if (!tier_.has_room(cache_bytes_with(piece_far_ + missing) - cache_bytes_)) {
    change_use(slots, [](Use use) { return use.awaited(); });
    // A round may evict some of these all the same.
    while (evict_for(piece_far_ + missing)) piece_far_ = count_far(slots);
    change_use(slots, [](Use use) { return use.served(); });
  }
  reserve_cells(piece_far_ + missing);
}

float* TieredRows::new_row(std::uint32_t slot) {
  const std::uint32_t cell = cells_follow_slots_ && slot <= cells_.size() ? slot - 1 : cells_.add();
  cells_.fill(cell, slot, Use::fresh());
  Place::in_cell(cell).give_to(records_, slot);
  return cells_.row(cell);
}

void TieredRows::note_push(Slots slots) {
  count_use(slots, [](Use use) { return use.warmer().served(); });
}

void TieredRows::bring_near(Slots slots, bool overwritten) {
  if (piece_far_ == 0) return recount();
  Fetch fetch = plan(slots, piece_far_);
  if (!overwritten && !fetch.reads.empty()) on_disk([&] { log_.file()->read(fetch.reads); });
  install(fetch, Use::fresh());
}

void TieredRows::drop(std::uint32_t slot) {
  const Place place = Place::of(records_, slot);
  place.is_far() ? log_.release(place.number()) : cells_.vacate(place.number());
  // So that cleaning does not take its record for a live one.
  Place().give_to(records_, slot);
}

void TieredRows::trim(std::size_t cells) {
  if (!cells_.can_trim(cells)) return;
  settle();
  const auto pin = records_.pin();
  cells_.trim(cells);
  recount();
}

void TieredRows::add_to(DiskTier::Histogram& histogram) {
  settle();
  const std::size_t bytes = Cells::cell_bytes_for(floats());
  const bool stays = is_small();
  for (const Use use : std::span(cells_.uses(), cells_.size()))
    histogram[use.score()] += stays && use.score() > 0 ? 0 : bytes;
}

// Among equals the last go first, since their cells need not be filled.
void TieredRows::evict(const DiskTier::Cutoff& cutoff) {
  cells_follow_slots_ = false;
  calm_calls_ = 0;
  const std::span uses(cells_.uses(), cells_.size());
  const auto score_of = [&](Use use) {
    return (cutoff.spares_awaited ? use : use.served()).score();
  };
  auto ties = static_cast<std::size_t>(std::ceil(
      cutoff.share * static_cast<double>(std::ranges::count(uses, cutoff.score, score_of))));
  std::vector<RowLog::Row> leaving;
  for (std::uint32_t cell = is_small() ? 0 : cells_.size(); cell-- > 0;) {
    const std::size_t score = score_of(uses[cell]);
    if (score == 0 || score > cutoff.score || (score == cutoff.score && ties == 0)) continue;
    ties -= score == cutoff.score ? 1 : 0;
    leaving.push_back({cells_.slots()[cell], cells_.row(cell)});
  }
  for (Use& use : uses) use = use.after_round(cutoff.halves_heat);
  // In the order in which a save or a scan reads them.
  std::ranges::sort(leaving, {}, &RowLog::Row::slot);

  const auto pin = records_.pin();
  on_disk([&] {
    log_.append(leaving, [&](std::size_t i, std::uint32_t location) {
      cells_.vacate(Place::of(records_, leaving[i].slot).number());
      Place::in_log(location).give_to(records_, leaving[i].slot);
    });
  });
  cells_.compact([&](std::uint32_t slot, std::uint32_t cell) {
    Place::in_cell(cell).give_to(records_, slot);
  });
}

void TieredRows::reserve(std::size_t more) {
  if (is_small(records_.size() + more, floats())) return;
  const auto pin = records_.pin();
  log_.reserve(records_.size() + more);
}

void TieredRows::shrink(std::size_t more) {
  if (!log_.is_oversized(records_.size(), records_.size() + more)) return;
  settle();
  const auto pin = records_.pin();
  on_disk([&] { log_.shrink(records_.size(), records_.size() + more); });
}

RowLog TieredRows::reserve_other(std::size_t floats, std::size_t more) {
  RowLog other(tier_.logs(), records_, floats, traffic_);
  const std::size_t rows = records_.size() + more;
  if (has_far_rows() || !is_small(rows, floats)) other.reserve(rows);
  return other;
}

void TieredRows::resize(std::size_t kept, std::span<const float> rest) {
  const std::size_t wider = kept + rest.size();
  RowLog other = reserve_other(wider, 0);
  const bool fits =
      is_small(records_.size(), wider) || tier_.has_room(Cells::bytes_for(cells_.size(), wider));
  fits && !has_far_rows() ? resize_cells(kept, rest) : resize_into(other, kept, rest);
  log_ = std::move(other);
  recount();
}

void TieredRows::resize_cells(std::size_t kept, std::span<const float> rest) {
  Cells others(kept + rest.size());
  others.reserve(cells_.size());
  for (std::uint32_t cell = 0; cell < cells_.size(); ++cell) {
    others.fill(others.add(), cells_.slots()[cell], cells_.uses()[cell]);
    std::ranges::copy(rest, std::copy_n(cells_.row(cell), kept, others.row(cell)));
  }
  cells_ = std::move(others);
}

// The rows go in the order of their slots, and get their places when all are there. The log has had
// no other rows, so its locations count from 0.
void TieredRows::resize_into(RowLog& other, std::size_t kept, std::span<const float> rest) {
  const std::size_t wider = kept + rest.size();
  const RowStore& store = records_.store();
  const std::size_t piece = window_rows() * floats() / (floats() + wider) + 1;
  std::vector<float> old_rows(piece * floats());
  std::vector<float> new_rows(piece * wider);
  for (std::uint64_t next = 1; next <= store.slots();) {
    std::vector<std::uint32_t> slots;
    for (; next <= store.slots() && slots.size() < piece; ++next) {
      if (store.holds(next)) slots.push_back(static_cast<std::uint32_t>(next));
    }
    copy(slots, old_rows.data());
    std::vector<RowLog::Row> rows;
    for (std::size_t i = 0; i < slots.size(); ++i) {
      std::ranges::copy(rest, std::copy_n(&old_rows[i * floats()], kept, &new_rows[i * wider]));
      rows.push_back({slots[i], &new_rows[i * wider]});
    }
    on_disk([&] { other.append(rows, [](std::size_t, std::uint32_t) {}); });
  }
  std::uint32_t location = 0;
  for (std::uint32_t before = 0; before < store.slots(); ++before) {
    if (store.holds(before + 1)) Place::in_log(location++).give_to(records_, before + 1);
  }
  cells_ = Cells(wider);
  cells_follow_slots_ = false;
}

}  // namespace gradsum::ps
