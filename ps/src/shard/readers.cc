#include "ps/src/shard/readers.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "ps/src/disk/spill_overflow.h"

namespace gradsum::ps {
namespace {

const Catalog::Entry& entry_named(const Catalog& catalog, const std::string& name) {
  const auto found = std::ranges::find_if(catalog.entries(), [&](const Catalog::Entry& each) {
    return name_of(each.declaration) == name;
  });
  if (found == catalog.entries().end()) fail("the server has no table or parameter {:?} now", name);
  return *found;
}

}  // namespace

Readers::OpenScan::OpenScan(MemoryBudget& budget, const SpillOptions& spill,
                            const Catalog::Entry& table)
    : stash(budget, spill.disk ? make_spill_overflow(spill.disk) : nullptr) {
  if (!table.rows) fail("{} is not a table", table.title);
  rows = table.rows->snapshot({.stash = &stash});
  width = static_cast<std::size_t>(table.table()->dim);
}

void Readers::ask(const std::shared_ptr<Respond>& reader, Query query, const Subject& subject) {
  auto visit = std::ranges::find_if(
      visits_, [&](const Visit& each) { return each.reader.lock() == reader; });
  if (visit == visits_.end()) visit = visits_.insert(visits_.end(), {reader});
  if (query.scan_rows == 0) visit->scan = nullptr;
  visit->waiting = std::move(query);
  review(subject);
}

void Readers::review(const Subject& subject) {
  for (auto visit = visits_.begin(); visit != visits_.end();) {
    const std::shared_ptr<Respond> reader = visit->reader.lock();
    std::optional<Query>& query = visit->waiting;
    if (reader && query &&
        (subject.ended || !subject.moment || subject.moment->progress >= query->progress)) {
      (*reader)(answer(*query, subject, *visit));
      query.reset();
    }
    visit = reader && (query || visit->scan) ? std::next(visit) : visits_.erase(visit);
  }
}

Finding Readers::answer(const Query& query, const Subject& subject, Visit& visit) const try {
  if (query.scan_rows > 0)
    return {.call = query.call, .slices = {{0, next_rows(query.scan_rows, visit)}}};
  if (!subject.moment) {
    return {.call = query.call, .state = Finding::State::changing, .ended = subject.ended};
  }
  Finding finding = {.call = query.call, .moment = *subject.moment, .ended = subject.ended};
  if (query.edition != finding.moment.edition) finding.description = subject.describe();
  std::size_t floats = 0;
  for (const Read& each : query.reads)
    finding.slices.push_back(read(each, subject.catalog, floats));
  if (query.scan)
    visit.scan = std::make_unique<OpenScan>(budget_, options_.spill,
                                            entry_named(subject.catalog, *query.scan));
  return finding;
} catch (const std::exception& error) {
  visit.scan = nullptr;
  // The reader looks again, since the other replica may take over.
  const bool moves = subject.catalog.disk_failure() && !subject.has_failed;
  return {query.call, moves ? Finding::State::absent : Finding::State::refused, error.what()};
}

Slice Readers::read(const Read& request, const Catalog& catalog, std::size_t& floats) const {
  const Catalog::Entry& entry = entry_named(catalog, request.name);
  if (entry.elements) {
    require_reply_fits(floats += entry.elements->range().size(), options_);
    return {.block = {.rows = entry.elements->lend()}, .first = entry.elements->range().begin};
  }
  const TableOptions& table = *entry.table();
  if (table.rows) require_ids_below(request.ids.span(), *table.rows, entry.title);
  const std::size_t count = request.ids.size() * static_cast<std::size_t>(table.dim);
  require_reply_fits(floats += count, options_);
  const std::shared_ptr<std::byte> memory = options_.buffers.allocate(count * sizeof(float));
  auto* rows = reinterpret_cast<float*>(memory.get());
  std::vector<std::uint32_t> slots(request.ids.size());
  using Absent = RowStorage::Absent;
  entry.rows->read(request.ids.span(), slots,
                   request.stored_only ? Absent::zeros : Absent::first_values, rows);
  return {.block = {.rows = {memory, {rows, count}}}};
}

RowBlock Readers::next_rows(std::size_t count, Visit& visit) const {
  if (!visit.scan) fail("the server has lost its place, since the shard has moved or ended");
  OpenScan& scan = *visit.scan;
  count = std::min(count, options_.reply_bytes_max / sizeof(float) / (scan.width + 2) + 1);
  RowBlock block = scan.rows->next(scan.place, count, Snapshot::Detail::values);
  scan.rows->release(scan.place);
  if (block.ids.size() == 0) visit.scan = nullptr;
  return block;
}

}  // namespace gradsum::ps
