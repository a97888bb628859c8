#include "ps/src/tables/catalog.h"

#include <algorithm>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "kernels/src/update_rule.h"
#include "ps/src/disk/disk_storage.h"
#include "ps/src/disk/disk_tier.h"
#include "ps/src/storage/gpu_rows.h"
#include "ps/src/tables/pull.h"

namespace gradsum::ps {

Catalog::Catalog(const ShardOptions& options)
    : options_(options),
      context_{options.shards, options.pool, options.buffers,
               MemoryBudget(options.memory_bytes_max)},
      tier_(options.spill.disk ? std::make_unique<DiskTier>(options.spill, context_.budget)
                               : nullptr) {}

Catalog::~Catalog() = default;

std::size_t Catalog::fixed_bytes() const { return tier_ ? tier_->reserve_bytes() : 0; }

std::optional<std::string> Catalog::disk_failure() const {
  return tier_ ? tier_->failure() : std::nullopt;
}

std::uint64_t Catalog::disk_failures() const { return tier_ ? tier_->failures() : 0; }

std::unique_ptr<RowStorage> Catalog::make_storage(const TableOptions& table, std::uint64_t clock) {
  return tier_ ? make_disk_storage(table, clock, context_, *tier_)
               : options_.make_storage(table, clock, context_);
}

const Catalog::Entry& Catalog::entry(std::uint32_t table) const {
  if (table >= entries_.size()) fail("shard: table number {} was not declared", table);
  return entries_[table];
}

const Catalog::Entry& Catalog::table_of(std::uint32_t table, std::string_view operation,
                                        std::span<const std::int64_t> ids) const {
  const Entry& found = entry(table);
  const TableOptions* options = found.table();
  if (options == nullptr) fail("{}: {} is not a table", operation, found.title);
  if (options->rows) require_ids_below(ids, *options->rows, operation);
  return found;
}

Catalog::Entry Catalog::make_entry(std::uint32_t table, const Declaration& declaration) {
  Entry made = {declaration, title_of(declaration),
                RecentChanges(2 * options_.epoch + options_.replica)};
  if (const auto* parameter = std::get_if<ParameterOptions>(&declaration)) {
    const auto count =
        static_cast<std::size_t>(parameter->replicated ? 0 : parameter->shape.elements());
    made.elements = std::make_unique<ParameterStore>(
        *parameter, part_of(count, table, options_.shard, options_.shards), context_);
  } else {
    made.rows = made.table()->device.is_cuda() ? make_gpu_storage(*made.table(), clock_, context_)
                                               : make_storage(*made.table(), clock_);
    made.sum = std::make_unique<PushSum>(*made.table(), context_);
  }
  return made;
}

std::size_t Catalog::bytes_for(const TableOptions& table, std::size_t rows, std::size_t counts) {
  return make_storage(table, 0)->growth_for(rows, counts);
}

void Catalog::declare(const Declare& request) {
  validate(request.declaration);
  require_utf8(name_of(request.declaration), title_of(request.declaration) + ": its name");
  if (request.table >= tables_max) {
    fail("{}: a job has at most {} tables and parameters", title_of(request.declaration),
         tables_max);
  }
  const auto* table = std::get_if<TableOptions>(&request.declaration);
  if (request.on_gpu && (table == nullptr || !table->device.is_cuda())) {
    fail("{}: a table on a GPU needs a worker beside each shard, and shard {} has none",
         title_of(request.declaration), options_.shard);
  }
  if (request.on_gpu && request.table < entries_.size()) return move_to_gpu(request.table, *table);
  if (request.table != entries_.size()) {
    fail("declare: expected table number {}, got {}", entries_.size(), request.table);
  }
  Entry made = make_entry(request.table, request.declaration);
  require_room("declare", made.title);
  entries_.push_back(std::move(made));
}

// Link by link, so that later increments have the same rows as they would have had.
void Catalog::move_to_gpu(std::uint32_t table, const TableOptions& place) {
  constexpr std::size_t piece_bytes = std::size_t{16} << 20;
  TableOptions options = *table_of(table, "declare").table();
  options.device = place.device;
  options.device_bytes_max = place.device_bytes_max;
  Entry& target = entries_[table];
  std::unique_ptr<RowStorage> moved = make_gpu_storage(options, clock_, context_);
  const std::size_t piece = piece_bytes / sizeof(float) / static_cast<std::size_t>(options.dim);
  for (std::uint32_t link = 0; link <= links_; ++link) {
    for (const bool counts : {false, true}) {
      if (counts && options.min_count == 1) break;
      const std::unique_ptr<Snapshot> all = target.rows->snapshot({counts, link});
      for (std::uint64_t next = 0; next < all->end();)
        moved->put(all->next(next, piece, Snapshot::Detail::everything), options.optimizer);
    }
    if (link < links_) moved->mark_saved(link);
  }
  moved->set_totals(target.usage().totals);
  target.rows = std::move(moved);
  target.layout = make_recycled<char>();
  target.declaration = options;
}

void Catalog::retract(std::uint32_t table) {
  std::erase_if(early_, [&](const auto& each) { return each.first.second >= table; });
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
  Entry& old = entries_[table];
  old.rows.reset();
  old.elements.reset();
  old.changes.note_all();
  Entry made = make_entry(table, declaration);
  made.optimizer_steps = optimizer_steps;
  made.batches = std::move(old.batches);
  made.changes = std::move(old.changes);
  old = std::move(made);
}

void Catalog::mark_saved(std::uint32_t link) {
  links_ = link + 1;
  for (const Entry& each : entries_) {
    if (each.rows) each.rows->mark_saved(link);
  }
}

RowStorage::Ticket Catalog::open(int worker, Pull& request) {
  if (!entry(request.table).rows) return nullptr;
  Entry& source = entries_[request.table];
  if (request.batch.number != 0) {
    request.since
        ? source.batches.recall(worker, request.batch, request.ids, request.kept, options_.buffers)
        : source.batches.keep(worker, request, source.layout, options_.buffers);
  }
  constexpr std::size_t watched_ids_max = std::size_t{1} << 21;
  const std::size_t batch_ids = std::min(request.batch.first + request.ids.size(), watched_ids_max);
  if (request.ahead) source.changes.watch(batch_ids * options_.workers);
  // A refresh reads only rows that have just been written.
  if (request.since) return nullptr;
  if (tier_) table_of(request.table, "pull", request.ids.span());
  return source.rows->prefetch(
      request.ids.span(),
      request.kept.layout == source.layout ? request.kept.slots : std::span<std::uint32_t>(),
      request.ahead);
}

Rows Catalog::pull(const Pull& request) const {
  const Entry& source = entry(request.table);
  if (!source.elements) table_of(request.table, "pull", request.ids.span());
  if (source.elements && request.ids.size() != 0)
    fail("pull: a parameter takes no ids, got {}", request.ids.size());
  return answer_pull(request, source, options_);
}

RowSets Catalog::pull(const Pulls& request) const {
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
  const Entry& source = table_of(request.table, "scan");
  const std::unique_ptr<Snapshot> rows = source.rows->snapshot({});
  const std::size_t count = std::min<std::size_t>(request.count, rows->size());
  if (request.with_rows) require_reply_fits(count * (source.table()->dim + 2), options_);
  std::uint64_t place = request.from;
  const RowBlock block = rows->next(
      place, count, request.with_rows ? Snapshot::Detail::values : Snapshot::Detail::ids);
  return {block.ids, count > 0 && place < rows->end() ? place : 0, block.rows};
}

StoredRows Catalog::read_rows(const ReadRows& request) {
  const Entry& source = table_of(request.table, "read", request.ids.span());
  const Optimizer& optimizer = optimizer_of(source.declaration);
  const auto width = static_cast<std::size_t>(source.table()->dim);
  require_reply_fits(request.ids.size() * (width + state_width(optimizer, width)), options_);
  return {source.rows->get(request.ids, optimizer).rows, source.optimizer_steps};
}

void Catalog::redefine(const Redefine& request) {
  RowStorage& table = *table_of(request.table, "optimizer").rows;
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
      growth > context_.budget.room()) {
    fail(
        "optimizer: no room for the state of {} on shard {}, whose memory limit is {} bytes: its "
        "tables use {}, and {} needs {} more",
        target.title, options_.shard, context_.budget.bytes_max(), context_.budget.used(),
        to_string(request.optimizer), growth);
  }
  if (request.trial && !request.init)
    table.try_disk(request.optimizer, reservations_.ids_of(request.table));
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
  if (!reservations_.empty()) {
    hold(0, {.table = request.table, .ids = request.ids}, "assign");
    reservations_.undo(request.table);
  }
  put(request.table, {request.ids, request.rows, request.with_state}, "assign");
}

void Catalog::erase(const Erase& request) {
  table_of(request.table, "erase", request.ids.span());
  Entry& target = entries_[request.table];
  reservations_.forget_growth();
  target.layout = make_recycled<char>();
  target.changes.note(request.ids.span());
  target.rows->erase(request.ids.span());
  target.rows->shrink_disk(reservations_.ids_of(request.table));
}

void Catalog::put(std::uint32_t table, const RowBlock& block, std::string_view operation) {
  const Entry& target = table_of(table, operation, block.ids.span());
  const TableOptions& options = *target.table();
  const std::size_t ids = block.ids.size();
  const auto width = static_cast<std::size_t>(options.dim);
  const std::size_t floats = width + (block.with_state ? state_width(options.optimizer, width) : 0);
  const bool fits = block.counts.size() > 0 ? block.counts.size() == ids && options.min_count > 1
                                            : block.rows.size() == ids * floats;
  if (!fits || (block.stamps.size() != 0 && block.stamps.size() != ids)) {
    fail("{}: expected {} rows of {} values, got {} values", operation, ids, floats,
         block.rows.size());
  }
  entries_[table].changes.note(block.ids.span());
  target.rows->put(block, options.optimizer);
}

void Catalog::reserve(int worker, const Reserve& request) {
  hold(worker, request, request.step == Reserve::for_assign ? "assign" : "push");
}

void Catalog::release(int worker, std::uint64_t step) { reservations_.release(worker, step); }

void Catalog::hold(int worker, const Reserve& request, std::string_view operation) {
  table_of(request.table, operation, request.ids.span());
  reservations_.add(worker, request);
  try {
    require_room(operation, entries_[request.table].title);
    if (tier_) reservations_.hold_disk(request.table, *entries_[request.table].rows, operation);
  } catch (...) {
    reservations_.undo(request.table);
    throw;
  }
}

void Catalog::require_room(std::string_view operation, const std::string& title) {
  const std::size_t growth = reservations_.growth(
      context_.budget.room(),
      [&](std::uint32_t table) -> const RowStorage& { return *table_of(table, operation).rows; });
  if (growth <= context_.budget.room()) return;
  fail(
      "{}: no room for {} on shard {}, whose memory limit is {} bytes: its tables use {}, and the "
      "new ids that are not yet applied may need {} more. {}",
      operation, title, options_.shard, context_.budget.bytes_max(), context_.budget.used(), growth,
      tier_
          ? "Rows spill to the disk, but their index and the buffers stay in memory, so raise the "
            "limit or add servers"
          : "Raise the limit, add servers, or give them a spill folder");
}

void Catalog::advance(std::uint64_t clock) {
  if (clock <= clock_) return;
  clock_ = clock;
  for (Entry& each : entries_) {
    if (!each.rows) continue;
    const std::span<const std::int64_t> evicted = each.rows->advance(clock);
    if (evicted.empty()) continue;
    each.layout = make_recycled<char>();
    each.changes.note(evicted);
  }
}

void Catalog::check_sizes(const Update& update) const {
  const Entry& target = entries_[update.table];
  const std::size_t ids = update.ids.size();
  const std::size_t values = update.gradients.size() + update.narrow.size();
  if (update.narrow.size() != 0 &&
      (wire_of(target.declaration) == DType::float32 || update.gradients.size() != 0)) {
    fail("push: {} got 16-bit gradients, with a float32 wire or next to float32 ones",
         target.title);
  }
  if (target.elements) {
    const std::size_t expected = update.pushed ? target.elements->range().size() : 0;
    if (ids == 0 && values == expected) return;
    fail("push: expected no ids and {} values, got {} and {}", expected, ids, values);
  }
  const auto width =
      static_cast<std::size_t>(table_of(update.table, "push", update.ids.span()).table()->dim);
  if (values != ids * width)
    fail("push: expected {} rows of {} values, got {} values", ids, width, values);
  if (update.counts.size() != 0 && update.counts.size() != ids)
    fail("push: expected {} counts or none, got {}", ids, update.counts.size());
}

void Catalog::recall(int worker, Update& update) {
  if (update.batch.number == 0) return;
  table_of(update.table, "push");
  entries_[update.table].batches.recall(worker, std::exchange(update.batch, {}), update.ids,
                                        update.kept, options_.buffers);
}

void Catalog::warm(int worker, const Warm& request) {
  // More would push the first rows out of the caches again.
  constexpr std::size_t cached_bytes = std::size_t{12} << 20;
  const Entry& target = table_of(request.table, "push");
  if (request.ids.size() > 0) {
    table_of(request.table, "prefetch", request.ids.span())
        .rows->prefetch(request.ids.span(), {}, true);
    return;
  }
  Update coming = {.table = request.table, .batch = request.batch};
  recall(worker, coming);
  if (coming.kept.layout == target.layout)
    target.rows->warm(coming.kept.slots, cached_bytes / options_.workers);
}

void Catalog::take(int worker, Push push) {
  Update& update = push.update;
  table_of(update.table, "push");
  recall(worker, update);
  check_sizes(update);
  if (options_.workers > 1)
    work_ahead({&update, 1}, [&](Entry& target, const Update& each) { target.sum->index(each); });
  early_.insert_or_assign({worker, update.table}, std::move(update));
}

void Catalog::complete(int worker, Step& step) {
  for (Update& update : step.updates) {
    recall(worker, update);
    if (!update.sent_early) continue;
    const auto early = early_.find(std::pair(worker, update.table));
    if (early == early_.end())
      fail("step: no gradient for {} has come early", entry(update.table).title);
    Update whole = early->second;
    whole.lr = update.lr;
    whole.optimizer = update.optimizer;
    whole.sent_early = false;
    update = std::move(whole);
  }
  early_.erase(early_.lower_bound(std::pair(worker, 0U)),
               early_.lower_bound(std::pair(worker + 1, 0U)));
}

template <class Work>
void Catalog::work_ahead(std::span<const Update> updates, const Work& work) {
  for (const Update& update : updates) {
    Entry& target = entries_[update.table];
    if (!update.pushed || !target.sum) continue;
    try {
      work(target, update);
    } catch (const std::exception&) {
      target.sum->clear();
    }
  }
}

void Catalog::index(const Step& step) {
  work_ahead(step.updates, [](Entry& target, const Update& push) { target.sum->index(push); });
}

void Catalog::add(const Step& step) {
  work_ahead(step.updates,
             [](Entry& target, const Update& push) { target.sum->add(push, target.layout); });
}

void Catalog::check(const Step& step) const {
  std::uint32_t least = 0;
  for (const Update& update : step.updates) {
    const Entry& target = entry(update.table);
    if (update.table < least) fail("step: table number {} is out of order", update.table);
    least = update.table + 1;
    check_sizes(update);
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
  RecycledVector<double> rates;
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
    if (!target.pushes.empty()) apply_pushes(target, workers, clock);
  }
  advance(clock.value_or(0));
  for (std::uint32_t table = 0; tier_ && table < entries_.size(); ++table) {
    if (entries_[table].rows) entries_[table].rows->shrink_disk(reservations_.ids_of(table));
  }
}

void Catalog::apply_pushes(Entry& target, int workers, std::optional<std::uint64_t> clock) {
  target.optimizer_steps = std::max<std::int64_t>(target.optimizer_steps + (clock ? 1 : 0), 1);
  const Pushes pushes = {target.pushes, reduce_of(target.declaration) == Reduce::mean ? workers : 1,
                         target.title};
  const UpdateRule rule = {optimizer_of(target.declaration), target.optimizer_steps,
                           std::max(clock.value_or(0), clock_)};
  bool finite = true;
  const auto summed = std::ranges::find_if(
      target.pushes, [](const Update* push) { return push->on_gpu != nullptr; });
  if (summed != target.pushes.end()) {
    // Its worker asks later whether it has overflowed.
    target.rows->on_gpu()->update(*(*summed)->on_gpu, static_cast<float>(pushes.divisor), rule);
    target.sum->clear();
  } else if (target.rows) {
    const RowGradients sum = target.sum->total(pushes, target.layout);
    target.changes.note(sum.ids);
    finite = target.rows->update(sum, rule);
    target.sum->clear();
  } else {
    const std::size_t count = target.elements->range().size();
    finite = target.elements->update(
        sum_elements(pushes, count, wire_of(target.declaration), context_).data(), rule);
  }
  if (!finite) fail("{}", overflow_in(target.declaration));
}

}  // namespace gradsum::ps
