#include "ps/src/server/catalog.h"

#include "core/src/fail.h"
#include "ps/src/checkpoint/manifest.h"
#include "ps/src/server/parameter_store.h"
#include "ps/src/server/table_store.h"

namespace gradsum::ps {

const Catalog::Entry& Catalog::entry(std::uint32_t table) const {
  if (table >= entries_.size()) fail("shard: table number {} was not declared", table);
  return entries_[table];
}

Catalog::Entry Catalog::make_entry(std::uint32_t table, const Declaration& declaration) {
  std::unique_ptr<Store> store;
  if (const auto* parameter = std::get_if<ParameterOptions>(&declaration)) {
    store = std::make_unique<ParameterStore>(*parameter, table, options_, budget_);
  } else {
    store = std::make_unique<TableStore>(std::get<TableOptions>(declaration), options_, budget_);
  }
  return {declaration, title_of(declaration), std::move(store)};
}

void Catalog::declare(const Declare& request) {
  validate(request.declaration);
  require_utf8(name_of(request.declaration), title_of(request.declaration) + ": its name");
  if (request.table >= tables_max) {
    fail("{}: a job has at most {} tables and parameters", title_of(request.declaration),
         tables_max);
  }
  // The last number comes again if another shard had no memory for it.
  if (request.table != entries_.size() && request.table + 1 != entries_.size()) {
    fail("declare: expected table number {}, got {}", entries_.size(), request.table);
  }
  if (request.table < entries_.size()) entries_.pop_back();
  entries_.push_back(make_entry(request.table, request.declaration));
}

void Catalog::reset(std::uint32_t table, const Declaration& declaration,
                    std::int64_t optimizer_steps) {
  entries_[table].store.reset();
  entries_[table] = make_entry(table, declaration);
  entries_[table].optimizer_steps = optimizer_steps;
}

void Catalog::forget_changes() {
  for (const Entry& each : entries_) {
    if (auto* table = dynamic_cast<TableStore*>(each.store.get())) table->rows().forget_changes();
  }
}

Rows Catalog::pull(const Pull& request) {
  return entry(request.table).store->pull(request.ids.span());
}

void Catalog::assign(const Assign& request) {
  const Entry& target = entry(request.table);
  auto* table = dynamic_cast<TableStore*>(target.store.get());
  if (table == nullptr) fail("assign: {} is not a table", target.title);
  table->assign(request, optimizer_of(target.declaration));
}

void Catalog::reserve(int /*worker*/, const Reserve& /*request*/) {
  fail("reserve: not built yet");
}
void Catalog::release(int /*worker*/, std::uint64_t /*step*/) {}

std::optional<Slice> Catalog::copy_out(Cursor& cursor, std::size_t bytes) const {
  for (; cursor.table < entries_.size(); cursor = {.table = cursor.table + 1}) {
    if (std::optional<Slice> slice = entries_[cursor.table].store->copy_out(cursor.place, bytes)) {
      slice->table = cursor.table;
      return slice;
    }
  }
  return std::nullopt;
}

void Catalog::copy_in(const Slice& slice) { entry(slice.table).store->copy_in(slice); }

void Catalog::check(const Step& step) const {
  std::uint32_t least = 0;
  for (const Update& update : step.updates) {
    const Entry& target = entry(update.table);
    if (update.table < least) fail("step: table number {} is out of order", update.table);
    least = update.table + 1;
    target.store->check(update);
    if (update.lr) with_lr(optimizer_of(target.declaration), *update.lr, "set_lr");
  }
}

void Catalog::apply(std::span<const Step* const> steps, int workers, std::uint64_t /*clock*/) {
  // Backwards, so that the lowest rank's learning rate is the one that stays.
  for (std::size_t i = steps.size(); i-- > 0;) {
    for (const Update& update : steps[i]->updates) {
      Optimizer& optimizer = optimizer_of(entries_[update.table].declaration);
      if (update.lr) optimizer = with_lr(optimizer, *update.lr, "set_lr");
    }
  }
  for (const Step* step : steps) {
    for (const Update& update : step->updates) {
      if (update.pushed) entries_[update.table].pushes.push_back(&update);
    }
  }
  for (Entry& target : entries_) {
    if (target.pushes.empty()) continue;
    target.store->apply({.title = target.title,
                         .updates = target.pushes,
                         .divisor = reduce_of(target.declaration) == Reduce::mean ? workers : 1,
                         .optimizer = optimizer_of(target.declaration),
                         .step = ++target.optimizer_steps});
    target.pushes.clear();
  }
}

}  // namespace gradsum::ps
