#include "ps/src/server/catalog.h"

#include <algorithm>
#include <forward_list>

#include "core/src/fail.h"
#include "kernels/src/update_rule.h"
#include "ps/src/checkpoint/manifest.h"
#include "ps/src/server/copying.h"
#include "ps/src/server/parameter_store.h"
#include "ps/src/server/table_store.h"
#include "ps/src/server/wire.h"

namespace gradsum::ps {
namespace {

// A copy's first slice has the clock, and its last the reservations. No table has these numbers.
constexpr std::uint32_t first_slice = tables_max;
constexpr std::uint32_t last_slice = tables_max + 1;

}  // namespace

const Catalog::Entry& Catalog::entry(std::uint32_t table) const {
  if (table >= entries_.size()) fail("shard: table number {} was not declared", table);
  return entries_[table];
}

TableStore& Catalog::table_of(std::uint32_t table, std::string_view operation) const {
  auto* store = dynamic_cast<TableStore*>(entry(table).store.get());
  if (store == nullptr) fail("{}: {} is not a table", operation, entry(table).title);
  return *store;
}

Catalog::Entry Catalog::make_entry(std::uint32_t table, const Declaration& declaration) {
  std::unique_ptr<Store> store;
  if (const auto* parameter = std::get_if<ParameterOptions>(&declaration)) {
    store = std::make_unique<ParameterStore>(*parameter, table, options_, budget_);
  } else {
    store = std::make_unique<TableStore>(std::get<TableOptions>(declaration), clock_, options_,
                                         budget_);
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
  if (request.table != entries_.size()) {
    fail("declare: expected table number {}, got {}", entries_.size(), request.table);
  }
  Entry made = make_entry(request.table, request.declaration);
  require_room("declare", made.title);
  entries_.push_back(std::move(made));
}

void Catalog::retract(std::uint32_t table) {
  while (entries_.size() > table) {
    entries_.pop_back();
    reservations_.release_table(static_cast<std::uint32_t>(entries_.size()));
  }
}

void Catalog::restart(std::uint64_t clock) {
  clock_ = clock;
  reservations_ = {};
  rates_ = {};
}

void Catalog::reset(std::uint32_t table, const Declaration& declaration,
                    std::int64_t optimizer_steps) {
  reservations_.forget_growth();
  entries_[table].store.reset();
  entries_[table] = make_entry(table, declaration);
  entries_[table].optimizer_steps = optimizer_steps;
}

void Catalog::forget_changes() {
  for (const Entry& each : entries_) {
    if (auto* table = dynamic_cast<TableStore*>(each.store.get())) table->forget_changes();
  }
}

Rows Catalog::pull(const Pull& request) {
  const Entry& source = entry(request.table);
  Rows rows = source.store->pull(request);
  if (wire_of(source.declaration) == DType::float32) return rows;
  const auto* parameter = dynamic_cast<const ParameterStore*>(source.store.get());
  return narrowed(rows, source.declaration, request.ids.span(),
                  parameter != nullptr ? parameter->part().range.begin : 0, options_.buffers);
}

RowSets Catalog::pull(const Pulls& request) {
  RowSets reply;
  reply.sets.reserve(request.pulls.size());
  std::size_t floats = 0;
  for (const Pull& each : request.pulls) {
    table_of(each.table, "pull");
    const Rows& rows = reply.sets.emplace_back(pull(each));
    floats += rows.values.size() + rows.narrow.size();
    require_reply_fits(floats, options_);
  }
  return reply;
}

ListedIds Catalog::list_ids(const ListIds& request) {
  return table_of(request.table, "stored_ids").list_ids(request.from);
}

StoredRows Catalog::read_rows(const ReadRows& request) {
  const Entry& source = entry(request.table);
  return {table_of(request.table, "read")
              .read_rows(request.ids.span(), optimizer_of(source.declaration)),
          source.optimizer_steps};
}

void Catalog::redefine(const Redefine& request) {
  TableStore& table = table_of(request.table, "optimizer");
  Entry& target = entries_[request.table];
  auto options = std::get<TableOptions>(target.declaration);
  options.optimizer = request.optimizer;
  if (request.init) {
    options.init = *request.init;
    options.seed = request.seed;
  }
  validate(options);
  if (request.optimizer_steps < 0 || request.optimizer_steps > INT64_MAX / 2)
    fail("optimizer: a count of {} steps is out of range", request.optimizer_steps);
  if (const std::size_t growth = request.init ? 0 : table.growth_for(request.optimizer);
      growth > budget_.room()) {
    fail(
        "optimizer: no room for the state of {} on shard {}, whose memory limit is {} bytes: its "
        "tables use {}, and {} needs {} more",
        target.title, options_.shard, budget_.bytes_max(), budget_.used(),
        to_string(request.optimizer), growth);
  }
  if (request.trial) return;
  if (request.init) {
    reset(request.table, options, request.optimizer_steps);
  } else {
    reservations_.forget_growth();
    table.restart_state(request.optimizer);
    target.declaration = options;
    target.optimizer_steps = request.optimizer_steps;
  }
  list_rates();
}

void Catalog::assign(const Assign& request) {
  TableStore& table = table_of(request.table, "assign");
  if (!reservations_.empty()) {
    hold(0, {.table = request.table, .ids = request.ids}, "assign");
    reservations_.undo(request.table);
  }
  table.assign(request, optimizer_of(entries_[request.table].declaration));
}

void Catalog::reserve(int worker, const Reserve& request) {
  hold(worker, request, request.step == Reserve::for_assign ? "assign" : "push");
}

void Catalog::release(int worker, std::uint64_t step) { reservations_.release(worker, step); }

void Catalog::hold(int worker, const Reserve& request, std::string_view operation) {
  table_of(request.table, operation).require_ids(request.ids.span(), operation);
  reservations_.add(worker, request);
  try {
    require_room(operation, entries_[request.table].title);
  } catch (...) {
    reservations_.undo(request.table);
    throw;
  }
}

void Catalog::require_room(std::string_view operation, const std::string& title) {
  const std::size_t growth = reservations_.growth(
      budget_.room(),
      [&](std::uint32_t table) -> const TableStore& { return table_of(table, operation); });
  if (growth <= budget_.room()) return;
  fail(
      "{}: no room for {} on shard {}, whose memory limit is {} bytes: its tables use {}, and the "
      "pushes that are not yet applied may need {} more",
      operation, title, options_.shard, budget_.bytes_max(), budget_.used(), growth);
}

std::optional<Slice> Catalog::copy_out(Cursor& cursor, std::size_t bytes) const {
  if (!std::exchange(cursor.begun, true)) return Slice{.table = first_slice, .place = clock_};
  if (cursor.ended) return std::nullopt;
  for (; cursor.table < entries_.size(); ++cursor.table, cursor.place = {}) {
    if (std::optional<Slice> slice = entries_[cursor.table].store->copy_out(cursor.place, bytes)) {
      slice->table = cursor.table;
      return slice;
    }
  }
  cursor.ended = true;
  return Slice{.table = last_slice, .arrays = {to_bytes(reservations_.pack())}};
}

void Catalog::copy_in(const Slice& slice) {
  if (slice.table == first_slice) {
    advance(slice.place);
    budget_.lift(true);
  } else if (slice.table == last_slice) {
    std::optional<Reservations> reservations =
        Reservations::unpack(array_of<std::int64_t>(slice, 0), [&](const Reserve& request) {
          table_of(request.table, "copy").require_ids(request.ids.span(), "copy");
        });
    if (!reservations) fail("copy: the reservations are cut short");
    reservations_ = std::move(*reservations);
    budget_.lift(false);
  } else {
    entry(slice.table).store->copy_in(slice);
  }
}

void Catalog::advance(std::uint64_t clock) {
  if (clock <= clock_) return;
  clock_ = clock;
  for (const Entry& each : entries_) each.store->advance(clock);
}

void Catalog::check(const Step& step) const {
  std::uint32_t least = 0;
  for (const Update& update : step.updates) {
    const Entry& target = entry(update.table);
    if (update.table < least) fail("step: table number {} is out of order", update.table);
    least = update.table + 1;
    check_wire(update, target.declaration);
    target.store->check(update);
    if (update.lr) with_lr(optimizer_of(target.declaration), *update.lr, "set_lr");
    if (!update.optimizer) continue;
    gradsum::validate(*update.optimizer, "step");
    if (!have_same_state(*update.optimizer, optimizer_of(target.declaration))) {
      fail("step: {} has the state of {}, and cannot go on with {}", target.title,
           to_string(optimizer_of(target.declaration)), to_string(*update.optimizer));
    }
  }
}

void Catalog::set_rates(std::span<const Step* const> steps) {
  bool changed = false;
  // Backwards, so that the lowest rank's learning rate is the one that stays.
  for (std::size_t i = steps.size(); i-- > 0;) {
    for (const Update& update : steps[i]->updates) {
      Optimizer& optimizer = optimizer_of(entries_[update.table].declaration);
      // A Redefine may have come between the step's check and now.
      if (update.optimizer && have_same_state(*update.optimizer, optimizer))
        optimizer = *update.optimizer;
      if (update.lr) optimizer = with_lr(optimizer, *update.lr, "set_lr");
      changed = changed || update.lr || update.optimizer;
    }
  }
  if (changed) list_rates();
}

void Catalog::list_rates() {
  std::vector<double> rates;
  rates.reserve(entries_.size());
  for (const Entry& each : entries_) rates.push_back(lr_of(optimizer_of(each.declaration)));
  rates_ = Array(std::move(rates));
}

void Catalog::apply(std::span<const Step* const> steps, int workers,
                    std::optional<std::uint64_t> clock) {
  reservations_.forget_growth();
  // A push in the last step of a row's life still finds it.
  if (clock > 0) advance(*clock - 1);
  set_rates(steps);
  for (Entry& target : entries_) target.pushes.clear();
  for (const Step* step : steps) {
    for (const Update& update : step->updates) {
      if (update.pushed) entries_[update.table].pushes.push_back(&update);
    }
  }
  for (Entry& target : entries_) {
    if (target.pushes.empty()) continue;
    std::forward_list<Update> wide;
    for (const Update*& push : target.pushes) {
      if (push->narrow.size() == 0) continue;
      push = &wide.emplace_front(widened(*push, target.declaration, options_.buffers));
    }
    target.optimizer_steps = std::max<std::int64_t>(target.optimizer_steps + (clock ? 1 : 0), 1);
    const bool finite =
        target.store->apply({.title = target.title,
                             .updates = target.pushes,
                             .divisor = reduce_of(target.declaration) == Reduce::mean ? workers : 1,
                             .optimizer = optimizer_of(target.declaration),
                             .step = target.optimizer_steps,
                             .clock = std::max(clock.value_or(0), clock_)});
    if (!finite) fail("{}", overflow_in(target.declaration));
  }
  advance(clock.value_or(0));
}

}  // namespace gradsum::ps
