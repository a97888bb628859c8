#include "ps/src/checkpoint/part.h"

#include <cstring>

#include "core/src/fail.h"
#include "kernels/src/update_rule.h"
#include "ps/src/server/table_store.h"

namespace gradsum::ps {
namespace {

/// Adds tensors that have an item for each record: for all, or for the changed ones.
struct RecordTensors {
  /// `copy(slot, out)` writes an item, which is one element if there are no `columns`.
  template <class Copy>
  void add(const char* suffix, Element element, std::optional<std::size_t> columns,
           Copy copy) const {
    const std::size_t bytes = columns.value_or(1) * (element == Element::int64 ? 8 : 4);
    if (bytes == 0) return;
    tensors.push_back(
        {name + suffix, element, columns ? Sizes{count, *columns} : Sizes{count},
         [store = &records.store(), only_changed = only_changed, bytes, copy,
          slot = std::uint32_t{0}](std::size_t begin, std::size_t end, std::byte* out) mutable {
           for (std::size_t i = begin; i < end; ++i, out += bytes) {
             slot = store->next(slot, only_changed);
             copy(slot, out);
           }
         }});
  }

  void add_ids(const char* ids, const char* stamps) const {
    add(ids, Element::int64, {}, [&store = records.store()](std::uint32_t slot, std::byte* out) {
      const std::int64_t id = store.id(slot);
      std::memcpy(out, &id, sizeof id);
    });
    if (!records.expire()) return;
    add(stamps, Element::int64, {}, [&all = records](std::uint32_t slot, std::byte* out) {
      const std::uint64_t stamp = all.stamp(slot);
      std::memcpy(out, &stamp, sizeof stamp);
    });
  }

  const std::string& name;
  const Records& records;
  bool only_changed;
  std::vector<TensorSource>& tensors;
  std::uint64_t count = records.store().count(only_changed);
};

TensorSource floats_at(const float* first, std::string name, Sizes shape) {
  return {std::move(name), Element::float32, std::move(shape),
          [first](std::size_t begin, std::size_t end, std::byte* out) {
            std::memcpy(out, first + begin, (end - begin) * sizeof(float));
          },
          true};
}

}  // namespace

void add_table(const TableOptions& table, const TableStore& store, bool only_changed,
               std::vector<TensorSource>& tensors) {
  const RecordTensors rows = {table.name, store.rows(), only_changed, tensors};
  const auto width = static_cast<std::size_t>(table.dim);
  const std::size_t state = state_width(table.optimizer, width);
  rows.add_ids(".ids", ".pushed_at");
  rows.add(".rows", Element::float32, width, [&store](std::uint32_t slot, std::byte* out) {
    store.read_values(store.rows().store().row(slot), reinterpret_cast<float*>(out));
  });
  rows.add(".state", Element::float32, state, [&store, state](std::uint32_t slot, std::byte* out) {
    std::memcpy(out, store.rows().store().row(slot) + store.value_floats(), state * sizeof(float));
  });
  if (store.counts() == nullptr) return;
  const RecordTensors counts = {table.name, *store.counts(), only_changed, tensors};
  counts.add_ids(".waiting_ids", ".counted_at");
  counts.add(".counts", Element::int32, {}, [&store](std::uint32_t slot, std::byte* out) {
    std::memcpy(out, store.counts()->store().row(slot), sizeof(std::int32_t));
  });
}

void add_parameter(const ParameterOptions& parameter, Range range, const float* values,
                   const float* state, std::vector<TensorSource>& tensors) {
  if (range.size() == 0) return;
  tensors.push_back({parameter.name + ".start", Element::int64, Sizes{1},
                     [start = range.begin](std::size_t, std::size_t, std::byte* out) {
                       std::memcpy(out, &start, sizeof start);
                     }});
  tensors.push_back(floats_at(values, parameter.name + ".values", {range.size()}));
  if (const std::size_t planes = planes_of(parameter) - 1; planes > 0) {
    tensors.push_back(floats_at(state, parameter.name + ".state", {planes, range.size()}));
  }
}

SavedIds::SavedIds(const TensorReader& file, const TableOptions& table, const char* ids,
                   const char* stamps)
    : file_(&file), lifetime_(table.evict_after_steps) {
  if (!file.has(table.name + ids)) return;
  size_ = file.length(table.name + ids);
  ids_ = file.locate(table.name + ids, Element::int64, {size_});
  if (lifetime_) stamps_ = file.locate(table.name + stamps, Element::int64, {size_});
}

// An increment does not list what was evicted: its earlier saves have expired by the same rule.
void SavedIds::read_ids(std::size_t begin, std::size_t end, const Filter& filter,
                        Batch& out) const {
  out.ids.resize(end - begin);
  out.stamps.resize(lifetime_ ? end - begin : 0);
  file_->read(ids_, begin, std::span(out.ids));
  if (lifetime_) file_->read(stamps_, begin, std::span(out.stamps));
  const auto lifetime = static_cast<std::uint64_t>(
      std::min(lifetime_.value_or(INT64_MAX), filter.lifetime.value_or(INT64_MAX)));
  out.places.clear();
  for (std::size_t i = 0; i < end - begin; ++i) {
    if (shard_of(out.ids[i], filter.shards) != filter.shard) continue;
    if (lifetime_) {
      if (has_expired(out.stamps[i], lifetime, filter.clock)) continue;
      out.stamps[out.places.size()] = out.stamps[i];
    }
    out.ids[out.places.size()] = out.ids[i];
    out.places.push_back(i);
  }
  out.ids.resize(out.places.size());
  if (lifetime_) out.stamps.resize(out.places.size());
}

SavedRows::SavedRows(const TensorReader& file, const TableOptions& table)
    : SavedIds(file, table, ".ids", ".pushed_at"),
      width_(static_cast<std::size_t>(table.dim)),
      state_width_(gradsum::state_width(table.optimizer, width_)) {
  if (size() == 0) return;
  rows_ = file.locate(table.name + ".rows", Element::float32, {size(), width_});
  if (state_width_ == 0) return;
  state_ = file.locate(table.name + ".state", Element::float32, {size(), state_width_});
}

void SavedRows::read_rows(std::size_t first, std::span<float> out) const {
  file().read(rows_, first * width_, out);
}

void SavedRows::read_state(std::size_t first, std::span<float> out) const {
  file().read(state_, first * state_width_, out);
}

SavedCounts::SavedCounts(const TensorReader& file, const TableOptions& table)
    : SavedIds(file, table, ".waiting_ids", ".counted_at") {
  if (size() > 0) counts_ = file.locate(table.name + ".counts", Element::int32, {size()});
}

void SavedCounts::read_counts(std::size_t first, std::span<std::int32_t> out) const {
  file().read(counts_, first, out);
}

SavedElements::SavedElements(const TensorReader& file, const ParameterOptions& parameter)
    : file_(&file) {
  const std::string& name = parameter.name;
  if (!file.has(name + ".start")) return;
  file.read(file.locate(name + ".start", Element::int64, {1}), 0, std::span(&range_.begin, 1));
  const std::uint64_t count = file.length(name + ".values");
  const auto elements = static_cast<std::uint64_t>(parameter.shape.elements());
  if (count > elements || range_.begin > elements - count) {
    fail("{:?} has values past the end of {}", file.path(), title_of(parameter));
  }
  range_.end = range_.begin + count;
  values_ = file.locate(name + ".values", Element::float32, {count});
  if (const std::size_t state = planes_of(parameter) - 1; state > 0) {
    state_ = file.locate(name + ".state", Element::float32, {state, count});
  }
}

void SavedElements::read(std::size_t plane, std::size_t first, std::span<float> out) const {
  const std::size_t skipped = plane == 0 ? 0 : (plane - 1) * range_.size();
  file_->read(plane == 0 ? values_ : state_, skipped + first - range_.begin, out);
}

}  // namespace gradsum::ps
