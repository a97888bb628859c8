#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ps/src/storage/parameter_store.h"
#include "ps/src/tables/kept_batches.h"
#include "ps/src/tables/push_sum.h"
#include "ps/src/tables/recent_changes.h"

namespace gradsum::ps {

/// One table or parameter of a shard.
struct TableEntry {
  /// Null for a parameter.
  const TableOptions* table() const { return std::get_if<TableOptions>(&declaration); }
  Usage usage() const { return rows ? rows->usage() : elements ? elements->usage() : Usage{}; }

  /// With the learning rate of the moment.
  Declaration declaration;
  std::string title;
  RecentChanges changes;
  /// A table has the first, and a parameter the second; a replicated one's is empty. A load that
  /// has run out of memory may leave neither.
  std::unique_ptr<RowStorage> rows{};
  std::unique_ptr<ParameterStore> elements{};
  std::int64_t optimizer_steps = 0;
  /// Those of the step that is being applied.
  std::vector<const Update*> pushes{};

  // These are for a table. Like `changes`, they only save work, so replicas may differ in them.
  std::unique_ptr<PushSum> sum{};
  /// It is replaced whenever a slot may have gone to another id.
  std::shared_ptr<const void> layout = make_recycled<char>();
  KeptBatches batches{};
};

}  // namespace gradsum::ps
