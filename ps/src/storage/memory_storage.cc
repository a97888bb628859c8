#include "ps/src/storage/memory_storage.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "core/src/parallel.h"
#include "core/src/recycling.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/protocol/declaration.h"
#include "ps/src/storage/admission.h"
#include "ps/src/storage/first_values.h"
#include "ps/src/storage/memory_snapshot.h"

namespace gradsum::ps {
namespace {

std::size_t count_missing(const Records& records, std::span<const std::int64_t> ids) {
  std::vector<std::uint32_t> slots(ids.size());
  records.find(ids, slots.data());
  return static_cast<std::size_t>(std::ranges::count(slots, 0U));
}

class MemoryStorage final : public RowStorage {
 public:
  MemoryStorage(const TableOptions& table, std::uint64_t clock, StorageContext& context)
      : context_(context),
        format_(table),
        first_values_(table.init, table.seed, table.name),
        rows_({.floats = format_.value_floats + state_width(table.optimizer, format_.width),
               .height = table.rows,
               .shards = context.shards,
               .lifetime = table.evict_after_steps,
               .clock = clock}),
        memory_(context.budget, title_of(table)),
        placeholder_(format_.width),
        first_(format_.narrow ? format_.width : 0) {
    if (table.min_count > 1) admission_ = std::make_unique<Admission>(table, clock);
  }

  void read(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots, Absent absent,
            float* out) override {
    const std::size_t width = format_.width;
    const std::size_t grain = grain_for(64 + width * sizeof(float));
    parallel_for(context_.pool, ids.size(), grain, [&](std::size_t begin, std::size_t end) {
      for (std::size_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, recycled_bytes_max / sizeof(float*));
        read_block(ids.subspan(begin, count), slots.subspan(begin, count), absent,
                   out + begin * width);
      }
    });
  }

  void warm(std::span<const std::uint32_t> slots, std::size_t bytes_max) override {
    constexpr std::size_t line_floats = 16;
    const std::size_t floats = rows_.floats();
    const std::size_t count = bytes_max / (std::max(floats, line_floats) * sizeof(float));
    for (const std::uint32_t slot : slots.first(std::min(slots.size(), count))) {
      const float* row = slot != 0 ? rows_.store().row(slot) : nullptr;
      for (std::size_t at = 0; row != nullptr && at < floats; at += line_floats)
        __builtin_prefetch(row + at, 0, 2);
    }
  }

  RowBlock get(const Array<std::int64_t>& ids, const Optimizer& optimizer) override {
    const std::size_t width = format_.width;
    std::vector<float> rows(ids.size() * (width + state_floats()));
    find(ids.span());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      float* row = &rows[i * (width + state_floats())];
      if (slots_[i] == 0) {
        read_first(ids.data()[i], row);
        initialise_state(optimizer, width, row + width);
      } else {
        std::copy_n(addresses_[i] + format_.value_floats, state_floats(), row + width);
        format_.read(addresses_[i], row);
      }
    }
    return {ids, Array(std::move(rows)), true};
  }

  bool update(const RowGradients& gradients, const UpdateRule& rule) override {
    std::size_t missing = find(gradients.ids, gradients.slots);
    if (!admission_ || missing == 0) return update_found(gradients, missing, rule);

    const std::size_t width = format_.width;
    const std::span<const std::uint32_t> admitted =
        admission_->admit(gradients, slots_, rule.clock);
    missing -= gradients.ids.size() - admitted.size();
    const auto memory =
        context_.buffers.allocate(admitted.size() * (sizeof(std::int64_t) + sizeof(float*)));
    auto* ids = reinterpret_cast<std::int64_t*>(memory.get());
    auto* values = reinterpret_cast<const float**>(ids + admitted.size());
    for (std::size_t i = 0; i < admitted.size(); ++i) {
      ids[i] = gradients.ids[admitted[i]];
      slots_[i] = slots_[admitted[i]];
      addresses_[i] = addresses_[admitted[i]];
      values[i] = gradients.values.row(admitted[i], width);
    }
    slots_.resize(admitted.size());
    addresses_.resize(admitted.size());
    return update_found({{ids, admitted.size()}, {nullptr, values, gradients.values.divisor}},
                        missing, rule);
  }

  void put(const RowBlock& block, const Optimizer& optimizer) override {
    if (block.counts.size() > 0) return put_counts(block);
    const std::span<const std::int64_t> ids = block.ids.span();
    const std::size_t state = block.with_state ? state_floats() : 0;
    charge(find(ids), 0);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (admission_ && slots_[i] == 0) admission_->counts().erase(ids[i]);
      float* row = rows_.open(ids[i], slots_[i], stamp_in(block, i));
      if (slots_[i] == 0 && !block.with_state)
        initialise_state(optimizer, format_.width, row + format_.value_floats);
      const float* given = block.rows.data() + i * (format_.width + state);
      format_.write(given, row);
      std::copy_n(given + format_.width, state, row + format_.value_floats);
    }
    // An id that came twice was charged twice.
    charge(0, 0);
  }

  void erase(std::span<const std::int64_t> ids) override {
    for (const std::int64_t id : ids) {
      rows_.erase(id);
      if (admission_) admission_->counts().erase(id);
    }
  }

  std::span<const std::int64_t> advance(std::uint64_t clock) override {
    context_.evicted.clear();
    rows_.advance(clock, &context_.evicted);
    if (admission_) admission_->counts().advance(clock);
    return context_.evicted;
  }

  std::unique_ptr<Snapshot> snapshot(Selection selection) override {
    return selection.counts ? make_snapshot(admission_->counts(), std::nullopt, selection)
                            : make_snapshot(rows_, format_, selection);
  }

  void mark_saved(std::uint32_t link) override {
    rows_.mark_saved(link);
    if (admission_) admission_->counts().mark_saved(link);
  }

  void restart_state(const Optimizer& optimizer) override {
    std::vector<float> state(state_width(optimizer, format_.width));
    initialise_state(optimizer, format_.width, state.data());
    rows_.resize(format_.value_floats, state);
    charge(0, 0);
  }

  Usage usage() const override {
    return {.rows = static_cast<std::int64_t>(rows_.size()),
            .waiting_ids = static_cast<std::int64_t>(admission_ ? admission_->counts().size() : 0),
            .memory_bytes = static_cast<std::int64_t>(memory_.bytes()),
            .totals = {rows_.totals().peak, admission_ ? admission_->counts().totals().peak : 0,
                       rows_.totals().expired}};
  }

  void set_totals(const TableTotals& totals) override {
    rows_.set_totals({totals.peak_rows, totals.evicted_rows});
    if (admission_) admission_->counts().set_totals({totals.peak_counts});
    charge(0, 0);
  }

  std::size_t growth_for(std::size_t rows, std::size_t counts) const override {
    return bytes_with(rows, counts) - bytes_with(0, 0);
  }

  // Any id may end up with a row. It may also need a count, unless it has a row that stays for
  // ever. A row or count that expires meanwhile leaves its own place free.
  std::size_t growth_for(std::span<const std::int64_t> ids) const override {
    const std::size_t new_rows = count_missing(rows_, ids);
    std::size_t new_counts = admission_ ? count_missing(admission_->counts(), ids) : 0;
    if (!rows_.expire()) new_counts -= std::min(new_counts, ids.size() - new_rows);
    return growth_for(new_rows, new_counts);
  }

  std::size_t growth_for(const Optimizer& optimizer) const override {
    const std::size_t bytes =
        rows_.bytes_if(0, format_.value_floats + state_width(optimizer, format_.width));
    return bytes - std::min(bytes, rows_.bytes_with(0));
  }

 private:
  std::size_t state_floats() const { return rows_.floats() - format_.value_floats; }

  std::size_t bytes_with(std::size_t rows, std::size_t counts) const {
    return rows_.bytes_with(rows) + (admission_ ? admission_->counts().bytes_with(counts) : 0);
  }

  /// Takes from the budget what it needs with so many more rows and counts.
  void charge(std::size_t rows, std::size_t counts) { memory_.resize(bytes_with(rows, counts)); }

  std::uint64_t stamp_in(const RowBlock& block, std::size_t i) const {
    return block.stamps.size() == 0 ? rows_.clock()
                                    : std::min(block.stamps.data()[i], rows_.clock());
  }

  void read_block(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots, Absent absent,
                  float* out) {
    const std::size_t width = format_.width;
    const bool all_exist = rows_.find_rest(ids, slots) == 0;
    const std::shared_ptr<std::byte> memory =
        context_.buffers.allocate(ids.size() * sizeof(float*));
    const std::span rows(reinterpret_cast<float**>(memory.get()), ids.size());
    rows_.store().locate(slots, placeholder_.data(), rows.data());
    format_.narrow ? format_.narrow->gather(rows, out)
                   : cpu::gather_rows(rows, width, out, nullptr);
    for (std::size_t i = 0; !all_exist && i < ids.size(); ++i) {
      if (slots[i] != 0) continue;
      absent == Absent::zeros ? void(std::fill_n(out + i * width, width, 0.0F))
                              : read_first(ids[i], out + i * width);
    }
  }

  /// Fills slots_ and addresses_, and returns how many ids have no row. `known` may be empty.
  std::size_t find(std::span<const std::int64_t> ids, std::span<const std::uint32_t> known = {}) {
    if (ids.size() > slots_.capacity()) {
      slots_.reserve(ids.size() + ids.size() / 8);
      addresses_.reserve(slots_.capacity());
    }
    slots_.assign(known.begin(), known.end());
    slots_.resize(ids.size());
    addresses_.resize(ids.size());
    std::atomic<std::size_t> missing = 0;
    parallel_for(context_.pool, ids.size(), grain_for(64), [&](std::size_t begin, std::size_t end) {
      const std::span<std::uint32_t> slots = std::span(slots_).subspan(begin, end - begin);
      missing += rows_.find_rest(ids.subspan(begin, end - begin), slots);
      rows_.store().locate(slots, nullptr, addresses_.data() + begin);
    });
    return missing;
  }

  bool update_found(const RowGradients& gradients, std::size_t missing, const UpdateRule& rule) {
    charge(missing, 0);
    if (missing > 0) create(gradients.ids, rule);
    rows_.touch(slots_, rule.clock);
    if (format_.narrow)
      return format_.narrow->update(rule, gradients.ids, addresses_, gradients.values,
                                    context_.pool);
    return cpu::update_rows(rule.optimizer, rule.step, addresses_, gradients.values, format_.width,
                            context_.pool);
  }

  /// Makes the rows that find() missed.
  void create(std::span<const std::int64_t> ids, const UpdateRule& rule) {
    const std::size_t capacity = rows_.store().capacity();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (slots_[i] != 0) continue;
      slots_[i] = rows_.insert(ids[i], rule.clock);
      addresses_[i] = rows_.store().row(slots_[i]);
      first_row(ids[i], addresses_[i]);
      initialise_state(rule.optimizer, format_.width, addresses_[i] + format_.value_floats);
    }
    if (rows_.store().capacity() != capacity)
      rows_.store().locate(slots_, nullptr, addresses_.data());
  }

  void put_counts(const RowBlock& block) {
    Records& counts = admission_->counts();
    charge(0, count_missing(counts, block.ids.span()));
    for (std::size_t i = 0; i < block.ids.size(); ++i) {
      *counts.open(block.ids.data()[i], 0, stamp_in(block, i)) =
          std::bit_cast<float>(block.counts.data()[i]);
    }
  }

  void first_row(std::int64_t id, float* row) {
    first_values_.fill(id, {format_.narrow ? first_.data() : row, format_.width});
    if (format_.narrow) format_.write(first_.data(), row);
  }

  /// What a read of the row would give if it were made now.
  void read_first(std::int64_t id, float* values) const {
    first_values_.fill(id, {values, format_.width});
    if (format_.narrow) format_.narrow->round(values);
  }

  StorageContext& context_;
  RowFormat format_;
  FirstValues first_values_;
  Records rows_;
  /// Null without a min_count.
  std::unique_ptr<Admission> admission_;
  MemoryBudget::Share memory_;
  /// Stands in for a row that does not exist, so that the gather has no branch.
  std::vector<float> placeholder_;
  /// A row's first values, before they are rounded to bfloat16.
  std::vector<float> first_;
  std::vector<std::uint32_t>& slots_ = context_.slots;
  std::vector<float*>& addresses_ = context_.addresses;
};

}  // namespace

std::unique_ptr<RowStorage> make_memory_storage(const TableOptions& table, std::uint64_t clock,
                                                StorageContext& context) {
  return std::make_unique<MemoryStorage>(table, clock, context);
}

}  // namespace gradsum::ps
