#include "ps/src/standalone/final_save.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/hash.h"
#include "ps/src/checkpoint/receipt.h"
#include "ps/src/checkpoint/saver.h"
#include "ps/src/shard/ending.h"

namespace gradsum::ps {
namespace {

using State = FinalSave::Outcome::State;

/// How long a primary may keep the others waiting before its backup stands in.
constexpr auto stand_in_time = std::chrono::seconds(2);
constexpr auto measuring_interval = std::chrono::milliseconds(250);
/// The folder's lock only keeps another job from choosing the same number. One that has held it for
/// so long has chosen its own.
constexpr auto lock_wait_max = std::chrono::seconds(1);

bool is_unchanged(const History& history) { return history.revision == history.loaded_revision; }

/// A replica that was voted out and never heard of it can be too far behind.
bool can_reach(const Position& from, const Position& target) {
  return from.history.loads == target.history.loads &&
         std::ranges::equal(from.workers, target.workers, [](const auto& own, const auto& wanted) {
           return own.steps + (own.staged ? 1 : 0) >= wanted.steps;
         });
}

/// Takes the furthest of what both have done.
void extend(Position& target, const Position& other) {
  History& history = target.history;
  history.revision = std::max(history.revision, other.history.revision);
  history.saved_revision = std::max(history.saved_revision, other.history.saved_revision);
  history.has_metadata = history.has_metadata || other.history.has_metadata;
  for (std::size_t i = 0; i < target.workers.size(); ++i) {
    Position::Worker& worker = target.workers[i];
    worker.steps = std::max(worker.steps, other.workers.at(i).steps);
    worker.assigns = std::max(worker.assigns, other.workers[i].assigns);
    worker.dismissed = worker.dismissed || other.workers[i].dismissed;
  }
}

/// Parts with the same key hold the same steps.
std::uint64_t key_of(const Position& target, std::uint64_t step) {
  std::uint64_t key = mix(mix(step) + target.history.loads) + target.tables;
  for (const Position::Worker& worker : target.workers) key = mix(key) + worker.steps;
  return key;
}

}  // namespace

FinalSave::FinalSave(Shard& shard, Options options)
    : shard_(shard),
      options_(std::move(options)),
      files_(*shard.options().files),
      folder_(files_, options_.folder),
      draft_(files_, options_.folder, shard.history().lineage.run, shard.options().shard,
             shard.options().replica) {}

std::optional<FinalSave::Outcome> FinalSave::advance(Time now) {
  if (!own_) {
    own_ = ShardEnding::end(shard_);
    own_->backup = options_.backup;
    begun_ = now;
  }
  if (own_->tables == 0) return Outcome{};
  try {
    return step(now);
  } catch (const Error&) {
    // Whoever publishes removes the draft from under the others.
    find_checkpoint(true);
    if (std::optional<Outcome> outcome = covered(shard_.history().revision)) {
      if (outcome->state != State::needless) draft_.discard();
      return outcome;
    }
    // So does a job that has resumed this run. Then it begins again.
    draft_.look();
    if (std::exchange(posted_, false) && !draft_.has_own_position()) return std::nullopt;
    throw;
  }
}

std::optional<FinalSave::Outcome> FinalSave::step(Time now) {
  if (draft_.look()) progressed_ = now;
  find_checkpoint(!draft_.has_own_position());
  // While the job is unfinished, another shard may be a step further and need this one's position.
  const bool superseded =
      checkpoint_ && (checkpoint_->final || checkpoint_->revision > own_->history.revision);
  if (superseded || (shard_.finished() && !posted_)) {
    if (std::optional<Outcome> outcome = covered(shard_.history().revision)) {
      if (posted_) outcome->state != State::needless ? draft_.discard() : draft_.leave();
      return outcome;
    }
  }
  if (!draft_.has_own_position()) {
    draft_.post(*own_);
    draft_.look();
    progressed_ = now;
  }
  posted_ = true;
  if (now - measured_ >= measuring_interval) {
    measured_ = now;
    if (draft_.has_grown()) progressed_ = now;
  }

  const bool time_is_up = now - progressed_ >= options_.idle_max;
  const Target target = find_target(time_is_up || now - begun_ >= stand_in_time);
  if (!target.missing_shards.empty() && !time_is_up) return std::nullopt;

  const bool takes_part = can_reach(*own_, target.position) && !shard_.restoring();
  if (takes_part) ShardEnding::catch_up(shard_, target.position);
  const History& furthest = target.position.history;
  const std::uint64_t revision =
      std::max(furthest.revision, takes_part ? shard_.history().revision : 0);
  std::optional<Outcome> outcome = covered(revision);
  if (!outcome && (revision == furthest.loaded_revision || revision == furthest.saved_revision)) {
    outcome = Outcome{};
  }
  if (outcome) {
    draft_.leave();
    return outcome;
  }

  const std::uint64_t key = key_of(target.position, shard_.steps_applied());
  if (std::exchange(reached_, key) != key && !time_is_up) progressed_ = now;
  const bool stands_in = !has_primary(target.position) || now - progressed_ >= stand_in_time;
  if (takes_part && (!options_.backup || stands_in) && !draft_.part(own_->shard, key)) {
    draft_.add_part(key, [&](const std::string& part) {
      Saver saver(shard_.options(), shard_.catalog(), {}, part, {.lacks = lacks(target)});
      while (!saver.advance(shard_.options().slice_bytes)) {
      }
      saver.leave_receipt();
    });
    // With shards missing, the wait is over, and its own part is no reason to begin it again.
    if (!time_is_up) return std::nullopt;
    draft_.look();
  }
  if (takes_part) publish(key, revision, now);
  if (!time_is_up) return std::nullopt;
  find_checkpoint(true);
  return covered(revision).value_or(give_up(target, key));
}

std::optional<Manifest> latest_of_run(FileSystem& files, const std::string& path,
                                      std::uint64_t run) {
  const Folder folder(files, path);
  const std::vector<std::uint64_t> numbers = folder.numbers();
  for (auto number = numbers.rbegin(); number != numbers.rend(); ++number) {
    std::optional<Manifest> manifest = try_manifest(files, folder.checkpoint(*number));
    if (manifest && manifest->lineage.run == run && !manifest->periodic) return manifest;
  }
  return std::nullopt;
}

void FinalSave::find_checkpoint(bool anyway) {
  const std::vector<std::uint64_t> numbers = folder_.numbers();
  if (std::exchange(numbers_, numbers) == numbers && !anyway) return;
  checkpoint_ = latest_of_run(files_, options_.folder, own_->history.lineage.run);
}

std::optional<FinalSave::Outcome> FinalSave::covered(std::uint64_t revision) const {
  const History& history = shard_.history();
  // A worker that was dropped in an assign leaves the shards' revisions unequal.
  const bool has_own_step = checkpoint_ && checkpoint_->final && posted_ &&
                            checkpoint_->revision > history.loaded_revision &&
                            checkpoint_->step >= shard_.steps_applied();
  if (!has_own_step && (!checkpoint_ || checkpoint_->revision < revision)) {
    const bool unchanged =
        revision == history.loaded_revision || revision == history.saved_revision;
    return unchanged ? std::optional(Outcome{}) : std::nullopt;
  }
  if (!checkpoint_->final) return Outcome{};
  const std::string saved = fmt::format("saved step {} as {:?}", checkpoint_->step,
                                        folder_.checkpoint(checkpoint_->number));
  if (checkpoint_->lacks.empty()) return Outcome{State::whole, saved};
  return Outcome{State::partial, fmt::format("{}, which lacks {}, and so loads only by that path",
                                             saved, checkpoint_->describe_lacks())};
}

FinalSave::Target FinalSave::find_target(bool with_backups) const {
  Target target = {*own_, {}};
  for (const Position& each : draft_.positions()) {
    if (each.history.loads > target.position.history.loads) target.position = each;
  }
  for (const Position& each : draft_.positions()) {
    if (each.history.loads == target.position.history.loads) extend(target.position, each);
  }
  Position& furthest = target.position;
  std::vector<const Position*> chosen(static_cast<std::size_t>(shard_.options().shards));
  for (const Position& each : draft_.positions()) {
    // A job that ends in the middle of a load has given up its rows for those on the disk.
    const bool missed_load =
        each.history.loads < furthest.history.loads && is_unchanged(furthest.history);
    if ((each.backup && !with_backups) || !(missed_load || can_reach(each, furthest))) continue;
    if (chosen.at(each.shard) == nullptr || !each.backup) chosen[each.shard] = &each;
  }
  furthest.tables = UINT32_MAX;
  for (int shard = 0; shard < std::ssize(chosen); ++shard) {
    const Position* each = chosen[shard];
    if (each == nullptr) {
      target.missing_shards.push_back(shard);
      continue;
    }
    // No worker has gone on from a declaration that some shard lacks.
    furthest.tables = std::min(furthest.tables, each->tables);
    target.torn_assign =
        target.torn_assign ||
        !std::ranges::equal(each->workers, furthest.workers, [](const auto& own, const auto& most) {
          return most.dismissed || (!own.assigning && own.assigns == most.assigns);
        });
  }
  return target;
}

std::set<std::string> FinalSave::lacks(const Target& target) const {
  std::set<std::string> lacks = ShardEnding::lacks(shard_);
  if (target.position.history.has_metadata) lacks.insert("the metadata");
  if (target.torn_assign) lacks.insert("the rest of an assign");
  return lacks;
}

bool FinalSave::has_primary(const Position& target) const {
  return std::ranges::any_of(draft_.positions(), [&](const Position& each) {
    return each.shard == own_->shard && !each.backup && can_reach(each, target);
  });
}

void FinalSave::publish(std::uint64_t key, std::uint64_t revision, Time now) {
  std::vector<std::string> parts;
  for (int shard = 0; shard < shard_.options().shards; ++shard) {
    const std::optional<std::string> part = draft_.part(shard, key);
    if (!part) return;
    parts.push_back(*part);
  }
  const std::shared_ptr<void> folder_lock = files_.try_lock(options_.folder);
  if (!folder_lock && now - progressed_ < lock_wait_max) return;
  const std::shared_ptr<void> draft_lock = files_.try_lock(draft_.path());
  if (!draft_lock) return;
  find_checkpoint(true);
  if (covered(revision)) return;

  Manifest manifest = join_receipts(files_, parts);
  manifest.lineage = own_->history.lineage;
  manifest.revision = revision;
  manifest.final = true;
  manifest.step = shard_.steps_applied();
  draft_.publish(parts, std::move(manifest));
}

FinalSave::Outcome FinalSave::give_up(const Target& target, std::uint64_t key) const {
  std::vector<int> missing = target.missing_shards;
  for (int shard = 0; target.missing_shards.empty() && shard < shard_.options().shards; ++shard) {
    if (!draft_.part(shard, key)) missing.push_back(shard);
  }
  const std::string cause = missing.empty()
                                ? std::string("the server that was publishing it has stopped")
                                : fmt::format(
                                      "no server has brought shard {}; it has died, "
                                      "cannot write, or does not share the folder",
                                      fmt::join(missing, ", "));
  return {State::stranded,
          fmt::format("step {} is not saved, because {}. The other shards' rows are in {:?}",
                      shard_.steps_applied(), cause, draft_.path())};
}

}  // namespace gradsum::ps
