#include "ps/src/storage/memory_snapshot.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "ps/src/storage/stash.h"

namespace gradsum::ps {
namespace {

/// Before a record is first written, it goes to the log of its stretch of slots. A walk reads the
/// log of one stretch at a time, and all other records where they lie. It reads far rows a window
/// at a time, and holds no lock while it waits for them.
class MemorySnapshot final : public Snapshot, Records::Watcher {
 public:
  MemorySnapshot(Records& records, const std::optional<RowFormat>& format,
                 const RowStorage::Selection& selection, const FarRows* far)
      : records_(&records),
        far_(far),
        format_(format),
        floats_(far != nullptr ? far->floats() : records.floats()),
        window_rows_(far != nullptr ? far->window_rows() : 0),
        clock_(records.expire() ? std::optional(records.clock()) : std::nullopt),
        entry_floats_(head_floats + floats_ + (clock_ ? 1 : 0)),
        stretch_shift_(
            std::bit_width((far != nullptr ? window_rows_ : stretch_floats / entry_floats_) / 2)),
        left_out_(records.store().left_out_of(selection.link)),
        end_(records.store().slots()),
        size_(selection.link == 0 ? records.size() : end_ - left_out_->size()),
        stash_(selection.stash) {
    if (stash_ == nullptr || size_ == 0) return;
    const auto lock = stash_->lock();
    while (logs_.size() <= stretch_of(end_)) logs_.push_back(&stash_->add_log());
    records.watch(*this);
  }
  MemorySnapshot(const MemorySnapshot&) = delete;
  MemorySnapshot& operator=(const MemorySnapshot&) = delete;
  ~MemorySnapshot() override {
    if (!logs_.empty() && records_ != nullptr) records_->unwatch(*this);
  }

  std::size_t size() const override { return size_; }
  std::uint64_t end() const override { return end_; }

  RowBlock next(std::uint64_t& place, std::size_t count, Detail detail) override {
    const bool has_rows = format_ && detail != Detail::ids;
    const bool with_state = has_rows && detail == Detail::everything;
    const std::size_t state = with_state ? floats_ - format_->value_floats : 0;
    const std::size_t floats = has_rows ? format_->width + state : 0;
    count = std::min(count, size_);
    std::vector<std::int64_t> ids;
    ids.reserve(count);
    std::vector<float> rows(count * floats);
    std::vector<std::uint64_t> stamps;
    std::vector<std::int32_t> counts;
    const bool in_windows = has_rows && far_ != nullptr;
    while (place < end_ && ids.size() < count) {
      if (in_windows && (place < window_.begin || place >= window_.end))
        fill_window(place, count - ids.size());
      const std::uint64_t end = in_windows ? window_.end : end_;
      std::size_t in_window =
          std::ranges::upper_bound(window_.slots, place) - window_.slots.begin();
      const auto locks = hold();
      while (place < end && ids.size() < count) {
        const std::uint64_t slot = left_out_->next_lacking(place);
        place = std::min(slot, end);
        if (slot > end) break;
        const auto [id, record, stamp] = find(static_cast<std::uint32_t>(slot));
        if (has_rows) {
          const float* row = record != nullptr ? record : &window_.rows[in_window * floats_];
          ++in_window;
          float* out = &rows[ids.size() * floats];
          format_->read(row, out);
          std::copy_n(row + format_->value_floats, state, out + format_->width);
        }
        if (!format_) counts.push_back(std::bit_cast<std::int32_t>(*record));
        if (clock_) stamps.push_back(Records::stamp_at(stamp, *clock_));
        ids.push_back(id);
      }
    }
    if (size_ == 0) place = end_;
    rows.resize(ids.size() * floats);
    return {Array(std::move(ids)), Array(std::move(rows)), with_state, Array(std::move(stamps)),
            Array(std::move(counts))};
  }

  void release(std::uint64_t place) override {
    if (place == end_) {
      window_ = {};
      recalled_ = std::vector<float>();
    }
    if (logs_.empty()) return;
    const auto lock = stash_->lock();
    for (std::size_t i = released_ >> stretch_shift_; i < place >> stretch_shift_; ++i)
      logs_[i]->clear();
    released_ = place;
  }

 private:
  /// An entry of a log begins with this, and goes on with the record's floats.
  struct __attribute__((packed)) Head {
    std::uint32_t slot;
    std::int64_t id;
  };
  static constexpr std::size_t head_floats = sizeof(Head) / sizeof(float);
  static constexpr std::size_t stretch_floats = std::size_t{1} << 20;

  struct Found {
    std::int64_t id;
    /// Null for a far row.
    const float* record;
    const float* stamp;
  };
  /// The rows of the places from `begin` to `end`, but for those that the logs have.
  struct Window {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::vector<std::uint32_t> slots{};
    std::vector<float> rows{};
  };

  using Lock = std::unique_lock<std::mutex>;

  std::size_t stretch_of(std::uint32_t slot) const { return (slot - 1) >> stretch_shift_; }
  std::size_t place_in_stretch(std::uint32_t slot) const {
    return (slot - 1) & ((1U << stretch_shift_) - 1);
  }

  std::pair<Lock, Lock> hold() const {
    if (logs_.empty()) return {};
    stash_->prepare();
    Lock lock = stash_->lock();
    stash_->require_whole();
    return {std::move(lock), records_ != nullptr ? records_->pin() : Lock()};
  }

  Found find(std::uint32_t slot) {
    if (kept_.has(slot)) {
      const float* entry = recall(slot);
      return {head_of(entry).id, entry + head_floats, entry + head_floats + floats_};
    }
    const float* record = records_->store().row(slot);
    return {records_->store().id(slot), far_ != nullptr ? nullptr : record,
            record + records_->floats()};
  }

  // Windows grow, since many a snapshot is asked only once.
  void fill_window(std::uint64_t place, std::size_t wanted) {
    const std::size_t count = std::min(std::max(wanted, 2 * window_.slots.size()), window_rows_);
    window_.end = window_.begin = place;
    window_.slots.clear();
    while (window_.slots.size() < count && (place = left_out_->next_lacking(place)) <= end_)
      window_.slots.push_back(static_cast<std::uint32_t>(place));
    window_.rows.resize(window_.slots.size() * floats_);

    std::vector<std::uint32_t> slots = window_.slots;
    FarRows::Rest rest;
    {
      const auto locks = hold();
      if (drop_kept(slots)) rest = far_->begin_copy(slots, window_.rows.data());
    }
    if (const std::vector<std::size_t> missed = rest ? rest() : std::vector<std::size_t>();
        !missed.empty()) {
      std::ranges::fill(slots, 0);
      for (const std::size_t i : missed) slots[i] = window_.slots[i];
      const auto locks = hold();
      if (drop_kept(slots)) far_->copy(slots, window_.rows.data());
    }
    window_.end = std::min<std::uint64_t>(place, end_);
  }

  /// Sets those that the logs have to 0, and returns whether any is left.
  bool drop_kept(std::span<std::uint32_t> slots) const {
    bool any = false;
    for (std::uint32_t& slot : slots) {
      if (slot != 0 && kept_.has(slot)) slot = 0;
      any = any || slot != 0;
    }
    return any;
  }

  static Head head_of(const float* entry) {
    Head head{};
    std::memcpy(&head, entry, sizeof head);
    return head;
  }

  const float* recall(std::uint32_t slot) {
    const Stash::Log* log = logs_[stretch_of(slot)];
    if (std::exchange(recalled_log_, log) != log) recalled_.clear();
    if (const std::size_t known = recalled_.size(); known * sizeof(float) < log->size()) {
      recalled_.resize(log->size() / sizeof(float));
      log->read(known * sizeof(float), std::as_writable_bytes(std::span(recalled_).subspan(known)));
      starts_.resize(std::min<std::size_t>(end_, std::size_t{1} << stretch_shift_));
      for (std::size_t start = known; start < recalled_.size(); start += entry_floats_)
        starts_[place_in_stretch(head_of(&recalled_[start]).slot)] =
            static_cast<std::uint32_t>(start);
    }
    return &recalled_[starts_[place_in_stretch(slot)]];
  }

  void keep(std::span<const std::uint32_t> slots) override {
    const auto lock = stash_->lock();
    if (stash_->has_lapsed()) return;
    fresh_.clear();
    for (const std::uint32_t slot : slots) {
      if (slot <= released_ || slot > end_ || kept_.has(slot) || left_out_->has(slot)) continue;
      kept_.add(slot);
      fresh_.push_back(slot);
    }
    far_ != nullptr ? keep_far() : keep_near();
  }

  void keep_near() {
    constexpr std::size_t ahead = 8;
    const RowStore& store = records_->store();
    for (std::size_t i = 0; i < fresh_.size(); ++i) {
      if (i + ahead < fresh_.size()) {
        store.prefetch(fresh_[i + ahead]);
        logs_[stretch_of(fresh_[i + ahead])]->prefetch(std::min<std::size_t>(entry_floats_, 128) *
                                                       sizeof(float));
      }
      const Head head = {fresh_[i], store.id(fresh_[i])};
      Stash::Log& log = *logs_[stretch_of(head.slot)];
      log.append(std::as_bytes(std::span(&head, 1)));
      log.append(std::as_bytes(std::span(store.row(head.slot), entry_floats_ - head_floats)));
    }
  }

  // In order, so that a stash with few blocks spills each log once.
  void keep_far() try {
    std::ranges::sort(fresh_);
    const RowStore& store = records_->store();
    const std::size_t piece = std::min(fresh_.size(), window_rows_ / 8 + 1);
    std::vector<float> rows(piece * floats_);
    for (std::size_t i = 0; i < fresh_.size(); ++i) {
      if (i % piece == 0) far_->copy({&fresh_[i], std::min(piece, fresh_.size() - i)}, rows.data());
      const Head head = {fresh_[i], store.id(fresh_[i])};
      Stash::Log& log = *logs_[stretch_of(head.slot)];
      log.append(std::as_bytes(std::span(&head, 1)));
      log.append(std::as_bytes(std::span(&rows[i % piece * floats_], floats_)));
      if (clock_)
        log.append(std::as_bytes(std::span(store.row(head.slot) + records_->floats(), 1)));
    }
  } catch (const Error& error) {
    stash_->lapse(error.what());
  }

  void keep_all() override {
    std::vector<std::uint32_t> slots;
    for (std::uint64_t slot = 1; slot <= end_; ++slot) {
      slots.push_back(static_cast<std::uint32_t>(slot));
      if (slots.size() < 1024 && slot < end_) continue;
      keep(slots);
      slots.clear();
    }
    const auto lock = stash_->lock();
    records_ = nullptr;
  }

  /// Null once all that it needs is in the logs.
  Records* records_;
  /// It lasts as long as `records_`.
  const FarRows* far_;
  std::optional<RowFormat> format_;
  std::size_t floats_;
  std::size_t window_rows_;
  /// Only if the records expire.
  std::optional<std::uint64_t> clock_;
  std::size_t entry_floats_;
  int stretch_shift_;
  std::shared_ptr<const SlotSet> left_out_;
  std::uint32_t end_;
  std::size_t size_;

  Stash* stash_;
  /// By stretch. There are none unless it watches.
  std::vector<Stash::Log*> logs_;
  SlotSet kept_;
  std::uint64_t released_ = 0;
  /// The slots that keep() is copying.
  std::vector<std::uint32_t> fresh_;
  /// A copy of one log, and where in it each slot's entry starts.
  const Stash::Log* recalled_log_ = nullptr;
  std::vector<float> recalled_;
  std::vector<std::uint32_t> starts_;
  Window window_;
};

}  // namespace

std::unique_ptr<Snapshot> make_snapshot(Records& records, const std::optional<RowFormat>& format,
                                        const RowStorage::Selection& selection,
                                        const FarRows* far) {
  return std::make_unique<MemorySnapshot>(records, format, selection, far);
}

}  // namespace gradsum::ps
