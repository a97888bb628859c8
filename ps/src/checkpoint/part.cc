#include "ps/src/checkpoint/part.h"

#include <cstring>

#include "core/src/fail.h"
#include "kernels/src/update_rule.h"
#include "ps/src/storage/expiry.h"

namespace gradsum::ps {
namespace {

/// What the names of a table's tensors end in.
const char* ids_suffix(bool counts) { return counts ? ".waiting_ids" : ".ids"; }
const char* stamps_suffix(bool counts) { return counts ? ".counted_at" : ".pushed_at"; }

/// A tensor with an item for each id of `snapshot`, which `copy` takes out of a block. The `last`
/// one in the file releases the rows as it goes.
template <class Copy>
TensorSource tensor_of(Snapshot& snapshot, std::string name, Element element, Sizes columns,
                       Snapshot::Detail detail, Copy copy, bool last = false) {
  columns.insert(columns.begin(), snapshot.size());
  return {std::move(name), element, std::move(columns),
          [=, &snapshot, place = std::uint64_t{0}](std::size_t begin, std::size_t end,
                                                   std::byte* out) mutable {
            copy(snapshot.next(place, end - begin, detail), out);
            if (last) snapshot.release(end == snapshot.size() ? snapshot.end() : place);
          }};
}

/// A `copy` for the whole of one of a block's arrays.
template <class T>
auto whole(Array<T> RowBlock::*array) {
  return [array](const RowBlock& block, std::byte* out) {
    std::ranges::copy(std::as_bytes((block.*array).span()), out);
  };
}

}  // namespace

void add_snapshot(const TableOptions& table, Snapshot& snapshot, bool counts,
                  std::vector<TensorSource>& tensors) {
  using enum Snapshot::Detail;
  tensors.push_back(tensor_of(snapshot, table.name + ids_suffix(counts), Element::int64, {}, ids,
                              whole(&RowBlock::ids)));
  if (table.evict_after_steps) {
    tensors.push_back(tensor_of(snapshot, table.name + stamps_suffix(counts), Element::int64, {},
                                ids, whole(&RowBlock::stamps)));
  }
  if (counts) {
    tensors.push_back(tensor_of(snapshot, table.name + ".counts", Element::int32, {}, ids,
                                whole(&RowBlock::counts), true));
    return;
  }
  const auto width = static_cast<std::size_t>(table.dim);
  const std::size_t state = state_width(table.optimizer, width);
  tensors.push_back(tensor_of(snapshot, table.name + ".rows", Element::float32, {width}, values,
                              whole(&RowBlock::rows), state == 0));
  if (state == 0) return;
  const auto copy_state = [=](const RowBlock& block, std::byte* out) {
    for (std::size_t i = 0; i < block.ids.size(); ++i, out += state * sizeof(float))
      std::memcpy(out, block.rows.data() + i * (width + state) + width, state * sizeof(float));
  };
  tensors.push_back(tensor_of(snapshot, table.name + ".state", Element::float32, {state},
                              everything, copy_state, true));
}

void add_parameter(const ParameterOptions& parameter, Range range, const ReadPlane& read,
                   std::vector<TensorSource>& tensors) {
  const std::size_t size = range.size();
  if (size == 0) return;
  tensors.push_back({parameter.name + ".start", Element::int64, Sizes{1},
                     [start = range.begin](std::size_t, std::size_t, std::byte* out) {
                       std::memcpy(out, &start, sizeof start);
                     }});
  const auto planes_from = [&](std::size_t first_plane) {
    return [=](std::size_t begin, std::size_t end, std::byte* out) {
      for (std::size_t count = 0; begin < end; begin += count, out += count * sizeof(float)) {
        count = std::min(end - begin, size - begin % size);
        read(first_plane + begin / size, begin % size, {reinterpret_cast<float*>(out), count});
      }
    };
  };
  tensors.push_back({parameter.name + ".values", Element::float32, {size}, planes_from(0), true});
  if (const std::size_t planes = planes_of(parameter) - 1; planes > 0) {
    tensors.push_back(
        {parameter.name + ".state", Element::float32, {planes, size}, planes_from(1), true});
  }
}

SavedRows::SavedRows(const TensorReader& file, const TableOptions& table, Kind kind)
    : file_(&file),
      kind_(kind),
      lifetime_(table.evict_after_steps),
      width_(static_cast<std::size_t>(table.dim)),
      state_width_(state_width(table.optimizer, width_)) {
  const bool counts = kind == Kind::counts;
  const std::string ids = table.name + ids_suffix(counts);
  if (!file.has(ids)) return;
  size_ = file.length(ids);
  ids_ = file.locate(ids, Element::int64, {size_});
  if (lifetime_) stamps_ = file.locate(table.name + stamps_suffix(counts), Element::int64, {size_});
  if (size_ == 0) return;
  values_ = counts ? file.locate(table.name + ".counts", Element::int32, {size_})
                   : file.locate(table.name + ".rows", Element::float32, {size_, width_});
  if (!counts && state_width_ > 0)
    state_ = file.locate(table.name + ".state", Element::float32, {size_, state_width_});
}

std::size_t SavedRows::id_bytes() const {
  return 8 + 4 * (kind_ == Kind::counts ? 1 : width_ + state_width_);
}

// An increment does not list what was evicted: its earlier saves have expired by the same rule.
SavedRows::Selected SavedRows::select(std::size_t begin, std::size_t end,
                                      const Filter& filter) const {
  Selected out = {std::vector<std::int64_t>(end - begin),
                  std::vector<std::uint64_t>(lifetime_ ? end - begin : 0)};
  file_->read(ids_, begin, std::span(out.ids));
  if (lifetime_) file_->read(stamps_, begin, std::span(out.stamps));
  const auto lifetime = static_cast<std::uint64_t>(
      std::min(lifetime_.value_or(INT64_MAX), filter.lifetime.value_or(INT64_MAX)));
  for (std::size_t i = 0; i < end - begin; ++i) {
    if (shard_of(out.ids[i], filter.shards) != filter.shard) continue;
    if (lifetime_) {
      if (has_expired(out.stamps[i], lifetime, filter.clock)) continue;
      out.stamps[out.places.size()] = out.stamps[i];
    }
    out.ids[out.places.size()] = out.ids[i];
    out.places.push_back(begin + i);
  }
  out.ids.resize(out.places.size());
  if (lifetime_) out.stamps.resize(out.places.size());
  return out;
}

RowBlock SavedRows::read(std::size_t begin, std::size_t end, const Filter& filter,
                         bool with_state) const {
  Selected selected = select(begin, end, filter);
  const std::vector<std::size_t>& places = selected.places;
  if (places.empty()) return {};
  // Copies the selected items of the tensor at `start` to `out`, each `stride` after the last.
  const auto pick = [&]<class T>(std::uint64_t start, std::size_t item, T* out,
                                 std::size_t stride) {
    std::vector<T> all((end - begin) * item);
    file_->read(start, begin * item, std::span(all));
    for (std::size_t i = 0; i < places.size(); ++i)
      std::copy_n(all.data() + (places[i] - begin) * item, item, out + i * stride);
  };
  const bool has_rows = kind_ == Kind::rows;
  const std::size_t floats = has_rows ? width_ + (with_state ? state_width_ : 0) : 0;
  std::vector<float> rows(places.size() * floats);
  std::vector<std::int32_t> counts(has_rows ? 0 : places.size());
  if (has_rows) {
    pick(values_, width_, rows.data(), floats);
    if (with_state) pick(state_, state_width_, rows.data() + width_, floats);
  } else {
    pick(values_, 1, counts.data(), 1);
  }
  return {Array(std::move(selected.ids)), Array(std::move(rows)), with_state,
          Array(std::move(selected.stamps)), Array(std::move(counts))};
}

void SavedRows::add_copy(const TableOptions& table, std::vector<SavedRows> parts,
                         std::vector<std::vector<bool>> kept, std::vector<TensorSource>& tensors) {
  std::uint64_t size = 0;
  for (const std::vector<bool>& marks : kept) size += std::ranges::count(marks, true);
  const SavedRows model = parts.front();
  const auto shared = std::make_shared<const std::pair<decltype(parts), decltype(kept)>>(
      std::move(parts), std::move(kept));
  const auto add = [&](const char* suffix, Element element, Sizes shape,
                       std::uint64_t SavedRows::*start) {
    const std::size_t item = (element == Element::int64 ? 8 : 4) * (shape.empty() ? 1 : shape[0]);
    shape.insert(shape.begin(), size);
    const auto copy = [=, part = std::size_t{0}, place = std::size_t{0}](
                          std::size_t begin, std::size_t end, std::byte* out) mutable {
      std::vector<std::byte> read;
      while (begin < end) {
        const SavedRows& from = shared->first[part];
        const std::size_t count = std::min(end - begin, from.size() - place);
        read.resize(count * item);
        from.file_->read(from.*start, place * item, std::span(read));
        for (std::size_t i = 0; i < count; ++i) {
          if (!shared->second[part][place++]) continue;
          out = std::copy_n(&read[i * item], item, out);
          ++begin;
        }
        if (place < from.size()) continue;
        ++part;
        place = 0;
      }
    };
    tensors.push_back({table.name + suffix, element, std::move(shape), copy});
  };
  const bool counts = model.kind_ == Kind::counts;
  add(ids_suffix(counts), Element::int64, {}, &SavedRows::ids_);
  if (model.lifetime_) add(stamps_suffix(counts), Element::int64, {}, &SavedRows::stamps_);
  if (counts) return add(".counts", Element::int32, {}, &SavedRows::values_);
  add(".rows", Element::float32, {model.width_}, &SavedRows::values_);
  if (model.state_width_ > 0)
    add(".state", Element::float32, {model.state_width_}, &SavedRows::state_);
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

void read_values(std::span<const SavedElements> parts, std::size_t first, std::span<float> out) {
  for (const SavedElements& part : parts) {
    const Range both = {std::max(first, part.range().begin),
                        std::min(first + out.size(), part.range().end)};
    if (both.begin < both.end)
      part.read(0, both.begin, out.subspan(both.begin - first, both.size()));
  }
}

}  // namespace gradsum::ps
