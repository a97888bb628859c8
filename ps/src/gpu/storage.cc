#include <algorithm>
#include <mutex>
#include <utility>

#include "core/src/gpu/memory.h"
#include "core/src/gpu/transfer.h"
#include "kernels/src/gpu/kernels.h"
#include "kernels/src/grouping.h"
#include "kernels/src/update_rule.h"
#include "ps/src/gpu/cells.h"
#include "ps/src/gpu/row_kernels.h"
#include "ps/src/gpu/snapshot.h"
#include "ps/src/protocol/declaration.h"
#include "ps/src/storage/first_values.h"
#include "ps/src/storage/gpu_rows.h"

namespace gradsum::ps {
namespace {

/// A bucket holds a slot plus 1, as an int32.
constexpr std::int64_t slots_max = INT32_MAX - 1;
/// Rows cross the bus in pieces of about this size, so that a save needs little of the GPU.
constexpr std::size_t piece_floats = std::size_t{4} << 20;

/// A flat tensor on `stream`, of the dtype with the elements' size.
template <class T>
Tensor upload(std::span<const T> elements, DType dtype, const Device& stream) {
  return Tensor::borrow(elements.data(), {std::ssize(elements)}, dtype, {}).to(stream);
}

/// Its calls come on several streams. Each waits for the one before, and none waits for other work
/// of the caller's, which may be waiting for a worker that needs this table.
class GpuStorage final : public RowStorage, public GpuRows {
 public:
  GpuStorage(const TableOptions& table, std::uint64_t clock, StorageContext& context)
      : table_(table),
        context_(context),
        home_(gpu::runtime().side_stream(table.device, gpu::Lane::tables)),
        clock_(clock),
        width_(static_cast<std::size_t>(table.dim)),
        floats_(width_ + state_width(table.optimizer, width_)),
        draws_(FirstValues(table.init, table.seed, table.name).draws()),
        rows_(home_),
        cells_(make_cells()) {
    if (table.min_count > 1) {
      waiting_.emplace(home_);
      counts_ = Tensor::empty({0}, DType::int32, home_);
    }
    last_ = gpu::runtime().record(home_);
  }

  ~GpuStorage() override {
    try {
      last_->precede(home_);
    } catch (const Error&) {
      // CUDA has shut down, or has failed for good, so nothing uses the memory.
    }
  }
  GpuStorage(const GpuStorage&) = delete;
  GpuStorage& operator=(const GpuStorage&) = delete;

  GpuRows* on_gpu() override { return this; }

  void read(const gpu::Ids& ids, const Tensor& out) override {
    in_turn(out.device(), [&] { read_now(ids, values_only(draws_), true, out); });
  }

  void prefetch(const gpu::Ids& ids) override {
    if (!spans_host()) return;
    const gpu::Ids own = {gpu::hand_over(ids.ids, home_),
                          ids.count.defined() ? gpu::hand_over(ids.count, home_) : Tensor()};
    in_turn(home_,
            [&] { cells_->promote(find_slots(rows_.view(), own), own.count, rows_.view()); });
  }

  void update(const gpu::RowSums& sums, float divisor, const UpdateRule& rule) override {
    const Writes writes = {sums.ids, sums.counts, table_.min_count, rule.clock};
    write(writes, rule.optimizer, [&](const Tensor& addresses) {
      gpu::update_rows(rule_at(rule.optimizer, rule.step), {.addresses = addresses,
                                                            .count = sums.ids.count,
                                                            .aligned = true,
                                                            .gradients = sums.values,
                                                            .divisor = divisor,
                                                            .overflow = rows_.overflow()});
    });
  }

  bool has_overflowed(bool wait) override { return rows_.totals(wait).overflow != 0; }
  bool spans_host() const override { return cells_->host_bytes() > 0; }

  Ticket prefetch(std::span<const std::int64_t> ids, std::span<std::uint32_t> /*slots*/,
                  bool /*ahead*/) override {
    const gpu::Spillover spillover;
    if (spans_host()) prefetch(gpu::Ids{upload(ids, DType::int64, home_)});
    return {};
  }

  void read(std::span<const std::int64_t> ids, std::span<std::uint32_t> /*slots*/, Absent absent,
            float* out) override {
    download(ids, values_only(absent == Absent::zeros ? FirstDraws() : draws_), out);
  }

  RowBlock get(const Array<std::int64_t>& ids, const Optimizer& optimizer) override {
    std::vector<float> rows(ids.size() * floats_);
    download(ids.span(), first_row(optimizer), rows.data());
    return {ids, Array(std::move(rows)), true};
  }

  bool update(const RowGradients& gradients, const UpdateRule& rule) override {
    const gpu::Spillover spillover;
    for_pieces(gradients.ids.size(), width_, [&](std::size_t first, std::size_t count) {
      std::vector<std::int32_t> counts(count, 1);
      if (!gradients.counts.empty()) std::copy_n(&gradients.counts[first], count, counts.begin());
      const auto row = [&](std::size_t i) { return gradients.values.row(first + i, width_); };
      update({{upload(gradients.ids.subspan(first, count), DType::int64, home_)},
              gpu::upload_rows(count, width_, row, home_),
              upload<std::int32_t>(counts, DType::int32, home_)},
             gradients.values.divisor, rule);
    });
    return !has_overflowed(true);
  }

  void put(const RowBlock& block, const Optimizer& optimizer) override {
    const gpu::Spillover spillover;
    const std::size_t floats = block.with_state ? floats_ : width_;
    for_pieces(block.ids.size(), floats, [&](std::size_t first, std::size_t count) {
      // Of the places with one id, the last holds.
      Grouping grouping;
      grouping.build(block.ids.span().subspan(first, count));
      std::vector<std::size_t> places(grouping.distinct().size());
      for (std::size_t i = 0; i < count; ++i) places[grouping.inverse()[i]] = first + i;
      Writes writes = {.ids = {upload(grouping.distinct(), DType::int64, home_)}, .stamp = clock_};
      if (block.stamps.size() > 0) {
        std::vector<std::uint64_t> stamps;
        for (const std::size_t i : places)
          stamps.push_back(std::min(block.stamps.data()[i], clock_));
        writes.stamps = upload<std::uint64_t>(stamps, DType::int64, home_);
      }
      if (block.counts.size() > 0) return put_counts(writes, block.counts.span(), places);
      const auto row = [&](std::size_t i) { return block.rows.data() + places[i] * floats; };
      const Tensor rows = gpu::upload_rows(places.size(), floats, row, home_);
      write(writes, optimizer, [&](const Tensor& addresses) { write_rows(addresses, rows); });
    });
  }

  void erase(std::span<const std::int64_t> ids) override {
    has_erased_ = true;
    in_turn(home_, [&] {
      const Tensor on_gpu = upload(ids, DType::int64, home_);
      rows_.erase(on_gpu);
      if (waiting_) waiting_->erase(on_gpu);
    });
  }

  std::span<const std::int64_t> advance(std::uint64_t clock) override {
    if (clock <= clock_) return {};
    constexpr std::uint64_t steps_between_returns = 16;
    if (std::exchange(clock_, clock) / steps_between_returns != clock / steps_between_returns)
      return_to_gpu();
    if (!table_.evict_after_steps) return {};
    in_turn(home_, [&] {
      rows_.expire(clock, *table_.evict_after_steps);
      if (waiting_) waiting_->expire(clock, *table_.evict_after_steps);
    });
    return {};
  }

  std::unique_ptr<Snapshot> snapshot(Selection selection) override {
    Slots& slots = selection.counts ? waiting_.value() : rows_;
    const auto link = static_cast<std::int32_t>(selection.link);
    std::int64_t size = 0;
    in_turn(home_, [&] { size = link > 0 ? slots.count_in(link) : slots.totals(true).live; });
    GpuSnapshot::Source source = {slots, static_cast<std::size_t>(size), link,
                                  table_.evict_after_steps ? std::optional(clock_) : std::nullopt};
    if (selection.counts) {
      source.counts = counts_;
    } else {
      source.width = width_;
      source.floats = floats_;
      source.read_rows = std::bind_front(&GpuStorage::download_slots, this);
    }
    return std::make_unique<GpuSnapshot>(std::move(source));
  }

  void mark_saved(std::uint32_t link) override {
    in_turn(home_, [&] {
      rows_.mark_saved(static_cast<std::int32_t>(link));
      if (waiting_) waiting_->mark_saved(static_cast<std::int32_t>(link));
    });
  }

  void restart_state(const Optimizer& optimizer) override {
    floats_ = width_ + state_width(optimizer, width_);
    reindex([&] {
      std::unique_ptr<Cells> old;
      if (cell_floats() != cells_->floats()) {
        old = std::exchange(cells_, make_cells());
        cells_->grow(old->size(), old->size(), old.get());
      }
      restart_rows(rows_, (old ? old : cells_)->addresses(), view(), first_row(optimizer));
    });
  }

  Usage usage() const override {
    const SlotTotals& totals = rows_.totals(true);
    return {.rows = totals.live,
            .waiting_ids = waiting_ ? waiting_->totals(true).live : 0,
            .memory_bytes = cells_->host_bytes() + (index_has_spilled_ ? index_bytes() : 0),
            .totals = {.evicted_rows = evicted_before_ + totals.expired},
            .device_bytes = cells_->resident_bytes() + (index_has_spilled_ ? 0 : index_bytes())};
  }

  void set_totals(const TableTotals& totals) override {
    evicted_before_ = totals.evicted_rows - rows_.totals(true).expired;
  }

  // The shards that have a limit on their memory have no GPU.
  std::size_t growth_for(std::size_t /*rows*/, std::size_t /*counts*/) const override { return 0; }
  std::size_t growth_for(std::span<const std::int64_t> /*ids*/) const override { return 0; }
  std::size_t growth_for(const Optimizer& /*optimizer*/) const override { return 0; }

 private:
  std::int64_t cell_floats() const { return static_cast<std::int64_t>((floats_ + 3) / 4 * 4); }

  std::int64_t index_bytes() const {
    return cells_->list_bytes() + rows_.bytes() +
           (waiting_ ? waiting_->bytes() + 4 * counts_.size() : 0);
  }

  /// For work that allocates arrays of the index.
  template <class Work>
  void reindex(const Work& work) {
    const gpu::Spillover spillover;
    in_turn(home_, work);
    index_has_spilled_ |= spillover.has_spilled();
  }

  /// Takes back what has gone to the host while the GPU was short of memory.
  void return_to_gpu() {
    if (index_has_spilled_ &&
        std::cmp_greater(gpu::runtime().free_bytes(home_.index()), 2 * index_bytes())) {
      index_has_spilled_ = false;
      reindex([&] {
        cells_->renew();
        rows_.renew();
        if (!waiting_) return;
        waiting_->renew();
        counts_ = counts_.clone();
      });
    }
    if (index_has_spilled_ || !spans_host()) return;
    reindex([&] {
      if (cells_->widen(rows_.totals(false).live)) rows_.rebuild(cells_->size());
    });
  }

  std::unique_ptr<Cells> make_cells() const {
    return std::make_unique<Cells>(home_, cell_floats(), table_.device_bytes_max,
                                   context_.gpu_bytes);
  }

  TableView view() const {
    return {rows_.view(), cells_->addresses(), cells_->floats(),
            waiting_ ? waiting_->view() : SlotView(),
            reinterpret_cast<std::int32_t*>(counts_.address())};
  }

  FirstRow values_only(const FirstDraws& draws) const { return {draws, table_.dim, table_.dim}; }

  FirstRow first_row(const Optimizer& optimizer) const {
    // The sum of squares is the last plane, or the row's one float, and all of it starts alike.
    std::array<float, 2> state{};
    initialise_state(optimizer, 1, state.data());
    return {draws_, table_.dim, static_cast<std::int64_t>(floats_),
            static_cast<std::int64_t>(floats_ - std::min(width_, floats_ - width_)),
            state[std::max<std::size_t>(state_width(optimizer, 1), 1) - 1]};
  }

  /// The work cannot be refused halfway, so it goes on if the GPU is full.
  template <class Work>
  void in_turn(const Device& stream, const Work& work) {
    const std::lock_guard lock(mutex_);
    const gpu::Spillover spillover;
    last_->precede(stream);
    work();
    last_ = gpu::runtime().record(stream);
  }

  /// Calls `work(first, count)` for pieces of so many rows.
  template <class Work>
  static void for_pieces(std::size_t rows, std::size_t floats, const Work& work) {
    const std::size_t piece = std::max<std::size_t>(piece_floats / floats, 1);
    for (std::size_t first = 0; first < rows; first += piece)
      work(first, std::min(piece, rows - first));
  }

  void read_now(const gpu::Ids& ids, const FirstRow& first, bool promotes, const Tensor& out) {
    const Tensor slots = find_slots(rows_.view(), ids);
    if (promotes) cells_->promote(slots, ids.count, rows_.view());
    const auto id_max = static_cast<std::uint64_t>(table_.rows.value_or(0)) - 1;
    read_rows(cells_->addresses(), ids, slots, first, id_max, out);
  }

  /// `read(first, rows)` fills a tensor with the rows from `first` on.
  template <class Read>
  void download_pieces(std::size_t rows, std::size_t floats, float* out, const Read& read) {
    for_pieces(rows, floats, [&](std::size_t first, std::size_t count) {
      const Shape shape = {static_cast<std::int64_t>(count), static_cast<std::int64_t>(floats)};
      in_turn(home_, [&] {
        const Tensor piece = Tensor::empty(shape, DType::float32, home_);
        read(first, piece);
        gpu::download(piece, Tensor::borrow(out + first * floats, shape));
      });
    });
  }

  void download(std::span<const std::int64_t> ids, const FirstRow& first_row, float* out) {
    download_pieces(ids.size(), first_row.floats, out, [&](std::size_t first, const Tensor& piece) {
      read_now({upload(ids.subspan(first, piece.shape()[0]), DType::int64, home_)}, first_row,
               false, piece);
    });
  }

  std::vector<float> download_slots(const std::vector<std::int32_t>& slots, std::size_t floats) {
    std::vector<float> rows(slots.size() * floats);
    download_pieces(slots.size(), floats, rows.data(), [&](std::size_t first, const Tensor& piece) {
      const auto some = std::span(slots).subspan(first, piece.shape()[0]);
      read_rows(cells_->addresses(), {}, upload(some, DType::int32, home_), {}, 0, piece);
    });
    return rows;
  }

  /// Makes room in `slots` for so many more ids. `grow(needed, wanted)` makes what goes with each
  /// slot, and says how many there are then.
  template <class Grow>
  void reserve(Slots& slots, std::int64_t more, const Grow& grow) {
    const std::int64_t most = table_.rows ? *table_.rows / context_.shards + 1 : INT64_MAX;
    const bool erases = has_erased_ || table_.evict_after_steps || &slots != &rows_;
    const auto needed = [&](bool wait) { return std::min(slots.totals(wait).live + more, most); };
    const auto suffices = [&](bool wait) {
      return needed(wait) <= slots.size() && !(erases && slots.is_clogged(more));
    };
    if (more == 0 || suffices(false) || suffices(true)) return;
    if (needed(true) > slots_max)
      fail("{} would have more than {} rows on one GPU", title_of(table_), slots_max);
    reindex([&] {
      const std::int64_t wanted =
          std::min({std::max(needed(true), slots.size()) / 4 * 5 + 64, most, slots_max});
      slots.rebuild(needed(true) <= slots.size() ? 0 : grow(needed(true), wanted));
    });
  }

  void reserve_counts(std::int64_t more) {
    reserve(waiting_.value(), more, [&](std::int64_t /*needed*/, std::int64_t wanted) {
      counts_ = lengthened(counts_, wanted);
      return wanted;
    });
  }

  /// Opens the rows, and has `change` queue what writes to their addresses.
  template <class Change>
  void write(const Writes& writes, const Optimizer& optimizer, const Change& change) {
    const Device& stream = writes.ids.ids.device();
    const std::int64_t count = writes.ids.ids.size();
    const std::int64_t may_wait = writes.min_count > 1 ? count : 0;
    reserve(rows_, count, [&](std::int64_t needed, std::int64_t wanted) {
      cells_->grow(needed, wanted);
      return cells_->size();
    });
    if (waiting_) reserve_counts(may_wait);
    in_turn(stream, [&] {
      change(open_rows(view(), writes, first_row(optimizer)));
      rows_.note_change(stream, count);
      if (waiting_) waiting_->note_change(stream, may_wait);
    });
  }

  void put_counts(Writes writes, std::span<const std::int32_t> all,
                  std::span<const std::size_t> places) {
    std::vector<std::int32_t> counts;
    for (const std::size_t i : places) counts.push_back(all[i]);
    writes.counts = upload<std::int32_t>(counts, DType::int32, home_);
    reserve_counts(std::ssize(counts));
    in_turn(home_, [&] {
      write_counts(view(), writes);
      waiting_->note_change(home_, std::ssize(counts));
    });
  }

  TableOptions table_;
  StorageContext& context_;
  Device home_;
  std::uint64_t clock_;
  std::size_t width_;
  /// With the state.
  std::size_t floats_;
  FirstDraws draws_;
  // Asking these for their totals changes only what the host knows.
  mutable Slots rows_;
  mutable std::optional<Slots> waiting_;
  Tensor counts_;
  std::unique_ptr<Cells> cells_;
  bool index_has_spilled_ = false;
  std::uint64_t evicted_before_ = 0;
  bool has_erased_ = false;
  /// For threads that read together.
  std::mutex mutex_;
  /// The end of the latest call's work.
  std::unique_ptr<gpu::Event> last_;
};

}  // namespace

std::unique_ptr<RowStorage> make_gpu_storage(const TableOptions& table, std::uint64_t clock,
                                             StorageContext& context) {
  // A load must not fail halfway for want of the few bytes that an empty table takes.
  const gpu::Spillover spillover;
  return std::make_unique<GpuStorage>(table, clock, context);
}

}  // namespace gradsum::ps
