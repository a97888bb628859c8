#include "ps/src/shard/ending.h"

#include <fmt/format.h>

namespace gradsum::ps {

Position ShardEnding::end(Shard& shard) {
  Position position = {.shard = shard.options_.shard,
                       .replica = shard.options_.replica,
                       .history = shard.history(),
                       .tables = static_cast<std::uint32_t>(shard.catalog_.entries().size())};
  if (shard.restoring()) {
    ++position.history.loads;
    position.history.loaded_revision = ++position.history.revision;
  }
  for (const WorkerState& each : shard.coordinator_.members()) {
    position.workers.push_back(
        {each.steps, each.staged.has_value(), each.dismissed, each.assigns, each.assigning});
  }
  shard.archivist_.close();
  shard.is_ending_ = true;
  return position;
}

void ShardEnding::catch_up(Shard& shard, const Position& target) {
  const std::optional<std::string> failure = shard.coordinator_.take_failure();
  Shard::Outbox unheard;
  for (int worker = 0; worker < shard.options_.workers; ++worker) {
    const Position::Worker& wanted = target.workers[worker];
    if (wanted.steps > shard.state_of(worker).steps) shard.steps_.commit(worker, 0);
    if (wanted.dismissed && shard.state_of(worker).expulsion)
      shard.steps_.dismiss({worker, wanted.steps});
    // A step that fails here has failed on its own, and the other shards have gone past it.
    do {
      shard.coordinator_.take_failure();
      shard.settle(unheard);
    } while (shard.failure());
  }
  shard.catalog_.retract(target.tables);
  if (failure) shard.fail(*failure);
}

std::set<std::string> ShardEnding::lacks(const Shard& shard) {
  std::set<std::string> lacks;
  const History& history = shard.history();
  if (const std::optional<std::uint64_t> torn = shard.steps_.torn_step())
    lacks.insert(fmt::format("part of step {}, which failed", *torn + 1));
  // So that a job which fails as it fills its tables does not hide the model that it would resume.
  if (shard.steps_applied() == 0 && history.loads == 0 && !shard.finished())
    lacks.insert("a first step");
  for (const Catalog::Entry& entry : shard.catalog_.entries()) {
    if (is_replicated(entry.declaration)) lacks.insert("the replicated " + entry.title);
    if (is_cached(entry.declaration) && !shard.finished() &&
        history.revision != history.saved_revision) {
      lacks.insert("the gradients in the workers' caches");
    }
  }
  return lacks;
}

}  // namespace gradsum::ps
