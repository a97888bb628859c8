#include "ps/src/server/catalog.h"

#include "core/src/fail.h"
#include "core/src/overloaded.h"

namespace gradsum::ps {

const Catalog::Entry& Catalog::entry(std::uint32_t table) const {
  if (table >= entries_.size()) fail("shard: table number {} was not declared", table);
  return entries_[table];
}

void Catalog::declare(const Declare& request) {
  validate(request.declaration);
  if (request.table >= tables_max) {
    fail("{}: a job has at most {} tables and parameters", title_of(request.declaration),
         tables_max);
  }
  // The last number comes again if another shard had no memory for it.
  if (request.table != entries_.size() && request.table + 1 != entries_.size()) {
    fail("declare: expected table number {}, got {}", entries_.size(), request.table);
  }
  std::unique_ptr<Store> store =
      std::visit(Overloaded{[&](const TableOptions& table) { return make_store(table, options_); },
                            [&](const ParameterOptions& parameter) {
                              return make_store(parameter, request.table, options_);
                            }},
                 request.declaration);
  if (request.table < entries_.size()) entries_.pop_back();
  std::visit(
      [&](const auto& declared) {
        entries_.push_back(
            {title_of(request.declaration), declared.optimizer, declared.reduce, std::move(store)});
      },
      request.declaration);
}

Array<float> Catalog::pull(const Pull& request) {
  return entry(request.table).store->pull(request.ids.span());
}

void Catalog::check(const Step& step) const {
  std::uint32_t least = 0;
  for (const Update& update : step.updates) {
    const Entry& target = entry(update.table);
    if (update.table < least) fail("step: table number {} is out of order", update.table);
    least = update.table + 1;
    target.store->check(update);
    if (update.lr) with_lr(target.optimizer, *update.lr, "set_lr");
  }
}

void Catalog::apply(std::span<const Step* const> steps, int workers) {
  // Backwards, so that the lowest rank's learning rate is the one that stays.
  for (std::size_t i = steps.size(); i-- > 0;) {
    for (const Update& update : steps[i]->updates) {
      Optimizer& optimizer = entries_[update.table].optimizer;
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
                         .divisor = target.reduce == Reduce::mean ? workers : 1,
                         .optimizer = target.optimizer,
                         .step = ++target.optimizer_steps});
    target.pushes.clear();
  }
}

}  // namespace gradsum::ps
