#include "ps/src/tables/reservations.h"

#include "core/src/fail.h"
#include "kernels/src/grouping.h"

namespace gradsum::ps {

std::vector<std::int64_t> Reservations::Table::distinct_ids() const {
  std::vector<std::int64_t> all;
  for (const Held& each : held) all.insert(all.end(), each.ids.begin(), each.ids.end());
  Grouping grouping;
  grouping.build(all);
  return {grouping.distinct().begin(), grouping.distinct().end()};
}

void Reservations::add(int worker, const Reserve& request) {
  Table& table = tables_[request.table];
  const std::span<const std::int64_t> ids = request.ids.span();
  table.held.push_back({worker, request.step, request.ticket, {ids.begin(), ids.end()}});
  table.ids += ids.size();
  table.growth.reset();
}

void Reservations::undo(std::uint32_t table) {
  Table& last = tables_.at(table);
  last.ids -= last.held.back().ids.size();
  last.held.pop_back();
  last.growth.reset();
  if (last.held.empty()) tables_.erase(table);
}

template <class Matches>
void Reservations::release_if(const Matches& matches) {
  for (auto each = tables_.begin(); each != tables_.end();) {
    Table& table = each->second;
    std::erase_if(table.held, [&](const Held& held) {
      if (!matches(held)) return false;
      table.ids -= held.ids.size();
      table.growth.reset();
      return true;
    });
    each = table.held.empty() ? tables_.erase(each) : std::next(each);
  }
}

void Reservations::release(int worker, std::uint64_t step) {
  release_if([&](const Held& held) { return held.worker == worker && held.step < step; });
}

void Reservations::release_ticket(int worker, std::uint64_t ticket) {
  release_if([&](const Held& held) { return held.worker == worker && held.ticket == ticket; });
}

// Far from the limit there is room even if every id is new, and none is looked up.
std::size_t Reservations::growth(std::size_t room, const TableOf& table_of) {
  std::size_t total = 0;
  for (const auto& [number, table] : tables_) {
    total += table.growth.value_or(table_of(number).growth_for(table.ids, table.ids));
  }
  for (auto& [number, table] : tables_) {
    if (total <= room) break;
    if (table.growth) continue;
    table.growth = table_of(number).growth_for(table.distinct_ids());
    total -= table_of(number).growth_for(table.ids, table.ids) - *table.growth;
  }
  return total;
}

// As in growth(), ids are looked up only if there is no room for all to be new.
void Reservations::hold_disk(std::uint32_t table, RowStorage& rows,
                             std::string_view operation) const try {
  try {
    rows.reserve_disk(tables_.at(table).ids);
  } catch (const Error&) {
    rows.reserve_disk(tables_.at(table).distinct_ids());
  }
} catch (const Error& error) {
  fail("{}: {}", operation, error.what());
}

void Reservations::forget_growth() {
  for (auto& each : tables_) each.second.growth.reset();
}

}  // namespace gradsum::ps
