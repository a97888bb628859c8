#include "ps/src/tables/catch_up.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

std::optional<Slice> CatchUp::next(const Catalog& source, std::size_t bytes) {
  for (; table_ < source.entries().size(); ++table_, begin(Stage::counts)) {
    const Catalog::Entry& entry = source.entries()[table_];
    std::optional<Slice> slice =
        entry.rows ? next_of_table(entry, bytes) : next_of_parameter(*entry.elements, bytes);
    if (slice) return slice;
  }
  return std::nullopt;
}

void CatchUp::begin(Stage stage) {
  stage_ = stage;
  place_ = 0;
  end_.reset();
}

// The replica has seen some of the pushes, so it has a row only where the source has one, and a
// count only where the source has a row or a count. An id that is new to the source therefore
// starts alike on both, and one that is alike stays so. Each slice comes from a fresh snapshot, and
// so is as current as the calls before it. A count can turn into a row, so counts go first.
std::optional<Slice> CatchUp::next_of_table(const Catalog::Entry& entry, std::size_t bytes) {
  const Usage usage = entry.usage();
  if (stage_ == Stage::counts && usage.waiting_ids == 0) begin(Stage::rows);
  while (stage_ != Stage::totals) {
    const bool counts = stage_ == Stage::counts;
    const std::unique_ptr<Snapshot> snapshot = entry.rows->snapshot({.counts = counts});
    end_ = std::min(end_.value_or(UINT64_MAX), snapshot->end());
    if (place_ < *end_) {
      const std::size_t id_bytes = 16 + (counts ? 0 : 8 * entry.table()->dim);
      return Slice{table_,
                   snapshot->next(place_, bytes / id_bytes + 1, Snapshot::Detail::everything)};
    }
    begin(counts ? Stage::rows : Stage::totals);
  }
  if (place_++ > 0) return std::nullopt;
  return Slice{.table = table_, .totals = usage.totals};
}

// An element's value and state go together, since each is updated from the other.
std::optional<Slice> CatchUp::next_of_parameter(const ParameterStore& elements, std::size_t bytes) {
  const std::size_t size = elements.range().size();
  if (place_ >= size) return std::nullopt;
  const std::size_t count =
      std::clamp<std::size_t>(bytes / sizeof(float) / elements.planes(), 1, size - place_);
  std::vector<float> floats(count * elements.planes());
  for (std::size_t plane = 0; plane < elements.planes(); ++plane)
    elements.read(plane, place_, {&floats[plane * count], count});
  return Slice{table_, {.rows = Array(std::move(floats))}, std::exchange(place_, place_ + count)};
}

void take_slice(Catalog& target, const Slice& slice) {
  const Catalog::Entry& entry = target.entry(slice.table);
  const auto require = [&](bool fits) {
    if (!fits) fail("copy: a slice does not fit table number {}", slice.table);
  };
  if (entry.rows) {
    target.put(slice.table, slice.block, "copy");
    if (!slice.totals) return;
    require(std::max(slice.totals->peak_rows, slice.totals->peak_counts) <= UINT32_MAX);
    return entry.rows->set_totals(*slice.totals);
  }
  ParameterStore& elements = *entry.elements;
  const std::span<const float> floats = slice.block.rows.span();
  const std::size_t count = floats.size() / elements.planes();
  const std::size_t size = elements.range().size();
  require(count <= size && slice.first <= size - count);
  for (std::size_t plane = 0; plane < elements.planes(); ++plane)
    elements.write(plane, slice.first, floats.subspan(plane * count, count));
}

}  // namespace gradsum::ps
