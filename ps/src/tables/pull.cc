#include "ps/src/tables/pull.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/narrow.h"

namespace gradsum::ps {
namespace {

/// Ids, and their slots or zeros.
struct Wanted {
  std::span<const std::int64_t> ids;
  std::span<std::uint32_t> slots;
  std::shared_ptr<std::byte> memory{};
};

/// Those of a refresh that have changed. Their places go into `rows`.
Wanted select_changed(const Wanted& all, std::uint64_t since, const TableEntry& source,
                      const BufferPool& buffers, Rows& rows) {
  std::shared_ptr<std::byte> listed = buffers.allocate(all.ids.size() * sizeof(std::uint32_t));
  auto* places = reinterpret_cast<std::uint32_t*>(listed.get());
  const std::size_t count = source.changes.select(all.ids, since, places);
  rows.changed = {std::move(listed), {places, count}};
  std::shared_ptr<std::byte> memory =
      buffers.allocate(count * (sizeof(std::int64_t) + sizeof(std::uint32_t)));
  auto* ids = reinterpret_cast<std::int64_t*>(memory.get());
  auto* slots = reinterpret_cast<std::uint32_t*>(ids + count);
  for (std::size_t i = 0; i < count; ++i) {
    ids[i] = all.ids[places[i]];
    slots[i] = all.slots[places[i]];
  }
  return {{ids, count}, {slots, count}, std::move(memory)};
}

Wanted wanted_by(const Pull& request, const TableEntry& source, const BufferPool& buffers,
                 Rows& rows) {
  Wanted all = {request.ids.span(), request.kept.slots};
  if (request.kept.layout != source.layout) {
    all.memory = buffers.allocate(all.ids.size() * sizeof(std::uint32_t));
    all.slots = {reinterpret_cast<std::uint32_t*>(all.memory.get()), all.ids.size()};
    std::ranges::fill(all.slots, 0);
  }
  return request.since ? select_changed(all, *request.since, source, buffers, rows) : all;
}

}  // namespace

Rows answer_pull(const Pull& request, const TableEntry& source, const ShardOptions& options) {
  const DType wire = wire_of(source.declaration);
  Rows rows = {.version = source.changes.version()};
  Wanted wanted;
  if (source.elements) {
    rows.values = source.elements->lend();
    rows.lent = wire == DType::float32;
    require_reply_fits(rows.values.size(), options);
  } else {
    wanted = wanted_by(request, source, options.buffers, rows);
    const std::size_t floats = wanted.ids.size() * source.table()->dim;
    require_reply_fits(floats, options);
    std::shared_ptr<std::byte> memory = (wire == DType::float32 ? options.replies : options.buffers)
                                            .allocate(floats * sizeof(float));
    auto* out = reinterpret_cast<float*>(memory.get());
    using enum RowStorage::Absent;
    source.rows->read(wanted.ids, wanted.slots, request.stored_only ? zeros : first_values, out);
    rows.values = {std::move(memory), {out, floats}};
  }
  if (wire == DType::float32) return rows;
  const Array<float> exact = std::exchange(rows.values, {});
  if (const std::optional<std::size_t> place = first_overflow(exact.span(), wire)) {
    const std::string where =
        source.elements ? fmt::format("element {}", source.elements->range().begin + *place)
                        : fmt::format("id {}", wanted.ids[*place / source.table()->dim]);
    fail("pull: {} of {} has the value {}, which a {} wire cannot carry", where, source.title,
         exact.data()[*place], to_string(wire));
  }
  rows.narrow = narrow(exact.span(), wire, options.replies);
  return rows;
}

}  // namespace gradsum::ps
