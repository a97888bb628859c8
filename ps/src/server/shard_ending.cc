// What a shard does for the final save, when its job has ended.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ps/src/server/shard.h"

namespace gradsum::ps {

Position Shard::end() {
  Position position = {.shard = options_.shard,
                       .replica = options_.replica,
                       .history = archivist_.history(),
                       .tables = static_cast<std::uint32_t>(catalog_.entries().size())};
  if (archivist_.restoring()) {
    ++position.history.loads;
    position.history.loaded_revision = ++position.history.revision;
  }
  for (const Member& each : members_) {
    position.workers.push_back(
        {each.steps, each.staged.has_value(), each.dismissed, each.assigns, each.assigning});
  }
  archivist_.close();
  return position;
}

void Shard::catch_up(const Position& target) {
  const std::optional<std::string> failure = std::exchange(failure_, std::nullopt);
  Outbox unheard;
  for (int worker = 0; worker < options_.workers; ++worker) {
    const Position::Worker& wanted = target.workers[worker];
    if (wanted.steps > members_[worker].steps) commit(worker, 0, unheard);
    if (wanted.dismissed && members_[worker].expulsion) dismiss({worker, wanted.steps}, unheard);
    // A step that fails here has failed on its own, and the other shards have gone past it.
    do {
      failure_.reset();
      settle_all(unheard);
    } while (failure_);
  }
  catalog_.retract(target.tables);
  failure_ = failure;
}

std::set<std::string> Shard::lacks() const {
  std::set<std::string> lacks;
  if (torn_step_) lacks.insert(fmt::format("part of step {}, which failed", *torn_step_ + 1));
  // So that a job which fails as it fills its tables does not hide the model that it would resume.
  if (steps_applied_ == 0 && history().loads == 0 && !finished()) lacks.insert("a first step");
  for (const Catalog::Entry& entry : catalog_.entries()) {
    if (is_replicated(entry.declaration)) lacks.insert("the replicated " + entry.title);
    if (is_cached(entry.declaration) && !finished() &&
        history().revision != history().saved_revision) {
      lacks.insert("the gradients in the workers' caches");
    }
  }
  return lacks;
}

}  // namespace gradsum::ps
