#include "ps/src/checkpoint/archivist.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "core/src/hash.h"
#include "ps/src/checkpoint/lineage.h"
#include "ps/src/checkpoint/loader.h"
#include "ps/src/checkpoint/save_task.h"

namespace gradsum::ps {

Archivist::Archivist(const ShardOptions& options, Catalog& catalog)
    : options_(options), catalog_(catalog), history_{.lineage = {options.run}} {}

Archivist::~Archivist() = default;

FileSystem& Archivist::files() const {
  if (!options_.files) {
    fail("server {} keeps no checkpoints; start it with --checkpoint FOLDER", options_.shard);
  }
  return *options_.files;
}

Reply Archivist::handle(int worker, const CheckpointRequest& request) {
  if (restoring_ && !std::holds_alternative<NextSlice>(request)) fail("a load is under way");
  try {
    files();
    Reply reply = std::visit([this](const auto& order) { return this->on(order); }, request);
    if (armed_ && std::holds_alternative<WritePart>(request)) armed_->worker = worker;
    return reply;
  } catch (...) {
    loader_.reset();
    throw;
  }
}

std::optional<std::uint64_t> Archivist::take_restored_step() {
  return std::exchange(restored_step_, std::nullopt);
}

void Archivist::interrupt() {
  if (restoring_) fail("a load is under way");
  if (!task_) return;
  task_->in_background() ? void(review_save()) : stop_save("the tables have changed");
}

void Archivist::note_change() {
  interrupt();
  ++history_.revision;
}

void Archivist::note_redefinition() {
  note_change();
  base_.reset();
  redefined_ = true;
}

void Archivist::note(const SaveBegun& news) {
  history_.begun_revision = history_.revision;
  history_.has_metadata = history_.has_metadata || news.has_metadata;
}

void Archivist::note(const Saved& news) {
  history_.saved_revision = history_.begun_revision;
  history_.has_saved = true;
  history_.has_metadata = news.has_metadata;
}

void Archivist::close() {
  loader_.reset();
  if (!task_ || !task_->in_background()) stop_save("the job has ended");
}

void Archivist::finish_save() {
  close();
  if (task_) task_->finish();
  review_save();
}

void Archivist::advance_save() {
  if (task_ && task_->in_background()) task_->follow(false);
}

SaveState Archivist::review_save() {
  if (!task_) return outcome_;
  SaveState state = task_->state();
  if (!state.done && !state.failure) return state;
  task_.reset();
  if (publication_ && !redefined_) base_ = publication_->result();
  publication_.reset();
  return outcome_ = state;
}

void Archivist::stop_save(const std::string& reason, bool lost) {
  if (task_) task_->abandon(reason, lost);
  review_save();
  if (!outcome_.done && !outcome_.failure) outcome_ = {.failure = reason, .lost = lost};
  if (publication_) publication_->abandon();
  publication_.reset();
  armed_.reset();
}

void Archivist::turn_to(std::uint64_t id, bool periodic) {
  if (!std::exchange(is_periodic_, periodic)) asked_for_ = {save_id_, outcome_};
  save_id_ = id;
  outcome_ = {};
}

Reply Archivist::on(const FindCheckpoint& request) const {
  const Folder::Latest latest =
      Folder(files(), request.folder)
          .latest(history_.has_saved ? std::optional(history_.lineage.run) : std::nullopt,
                  history_.has_saved);
  if (!latest.path) return Found{.passed_over = latest.passed_over};
  const std::string text = read_text(files(), *latest.path + "/" + manifest_name);
  return Found{*latest.path, Array(std::vector(text.begin(), text.end())), latest.passed_over};
}

Reply Archivist::on(const CheckFolder& request) const {
  const Folder top(files(), ".");
  const std::string mark = top.final_draft(history_.lineage.run);
  if (request.phase == CheckFolder::Phase::look) {
    if (!files().exists(mark)) fail("shard {} does not see the first shard's", options_.shard);
    return Progress{true};
  }
  try {
    request.phase == CheckFolder::Phase::mark ? files().make_folder(mark) : files().remove(mark);
    return Progress{true};
  } catch (const Error&) {
    return Progress{false};
  }
}

Reply Archivist::on(const OpenSave& request) {
  stop_save("another save has begun");
  if (request.keep == 0) fail("keep is out of range");
  if (request.metadata.size() > metadata_bytes_max) fail("the metadata is too long");
  if (Folder(files(), request.folder).is_checkpoint()) {
    fail("{:?} is itself a checkpoint; save to the folder that holds it", request.folder);
  }
  files().make_folder(request.folder);
  std::shared_ptr<void> lock = files().try_lock(request.folder);
  if (!lock && request.periodic) fail("another job, or a frozen server, holds the folder's lock");
  if (!lock) return SaveOpened{.busy = true};
  turn_to(options_.run + ((2 * options_.epoch + options_.replica) << 40) + ++saves_opened_,
          request.periodic);
  redefined_ = false;
  // From here on the shards forget their changes, whether or not the save is published.
  return SaveOpened{publication_
                        .emplace(options_, request, std::move(lock),
                                 std::exchange(base_, std::nullopt), history_, save_id_)
                        .plan()};
}

Reply Archivist::on(const WritePart& request) {
  constexpr std::uint32_t link_max = 1024;
  if (request.plan.link > link_max) fail("the link is out of range");
  if (options_.shard != 0) stop_save("another save has begun");
  if (options_.shard == 0 && (request.plan.id != save_id_ || !publication_ || task_))
    return on(FollowSave{request.plan.id});
  loader_.reset();
  if (options_.shard != 0) turn_to(request.plan.id, request.after_step.has_value());
  if (request.after_step) {
    armed_ = {.request = request};
  } else {
    start(request, {}, 0);
  }
  return review_save();
}

void Archivist::start_armed(const std::optional<Moment>& moment) {
  const Armed armed = std::exchange(armed_, std::nullopt).value();
  if (!moment || (publication_ && redefined_ && armed.request.plan.link > 0))
    return stop_save("rows were being assigned or erased");
  Manifest receipt = {.revision = (mix(moment->progress) ^ moment->digest) / 2};
  if (!armed.request.lacks.empty()) receipt.lacks.insert(armed.request.lacks);
  if (history_.has_metadata) receipt.lacks.insert("the metadata");
  if (std::ranges::any_of(catalog_.entries(), is_cached, &Catalog::Entry::declaration))
    receipt.lacks.insert("the gradients in the workers' caches");
  start(armed.request, std::move(receipt), moment->step);
}

void Archivist::start(const WritePart& request, Manifest receipt, std::uint64_t step) try {
  receipt.number = request.plan.number;
  if (publication_) publication_->fix(history_, step);
  task_ = std::make_unique<SaveTask>(options_, catalog_, request, std::move(receipt),
                                     publication_ ? &*publication_ : nullptr);
} catch (const std::exception& error) {
  stop_save(error.what());
}

Reply Archivist::on(const FollowSave& request) {
  if (request.id != save_id_) {
    if (request.id == asked_for_.first) return asked_for_.second;
    return SaveState{
        .failure = fmt::format("shard {} has moved to its other replica", options_.shard),
        .lost = true};
  }
  if (task_) task_->follow(request.others_done);
  return review_save();
}

Reply Archivist::on(const AbandonSave& request) {
  if (request.id == save_id_) stop_save(request.reason, request.lost);
  return on(FollowSave{request.id});
}

Reply Archivist::on(const VerifyPart& request) {
  stop_save("a load has begun");
  loader_ = std::make_unique<Loader>(options_, request);
  loader_->require_room(catalog_);
  if (options_.shard == 0)
    verified_ = Publication::base_of(files(), request.path, loader_->manifest());
  return on(NextSlice{});
}

Reply Archivist::on(const RestorePart& /*request*/) {
  if (!loader_) fail("no checkpoint has been verified");
  loader_->require_ready(catalog_);
  history_.lineage = after_loading(history_.lineage,
                                   with_ancestors(files(), loader_->path(), loader_->manifest()));
  restoring_ = true;
  loader_->restore(catalog_);
  return on(NextSlice{});
}

Reply Archivist::on(const NextSlice& /*request*/) {
  if (!loader_) fail("no load is under way");
  Progress progress = {loader_->advance(options_.slice_bytes), loader_->extent()};
  if (progress.done && std::exchange(restoring_, false)) {
    progress.replicas = loader_->replicas();
    finish_restoring();
  }
  return progress;
}

void Archivist::finish_restoring() {
  restored_step_ = loader_->manifest().step;
  base_.reset();
  if (loader_->keeps_rules()) base_ = std::move(verified_);
  history_.loaded_revision = ++history_.revision;
  ++history_.loads;
  history_.has_metadata = !loader_->manifest().metadata.empty();
  loader_.reset();
}

}  // namespace gradsum::ps
