#include "ps/src/checkpoint/archivist.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/checkpoint/final_draft.h"
#include "ps/src/checkpoint/lineage.h"
#include "ps/src/checkpoint/loader.h"
#include "ps/src/checkpoint/receipt.h"
#include "ps/src/checkpoint/saver.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

/// It bounds the files that a load reads, and the old checkpoints that cannot be pruned.
constexpr std::ptrdiff_t increments_max = 16;

std::uint64_t version_of(FileSystem& files, const std::string& path, const Manifest& manifest,
                         const SavedFile& file) {
  return files.open(path + "/" + manifest.path_of(file))->version();
}

std::vector<std::uint64_t> versions_of(FileSystem& files, const std::string& path,
                                       const Manifest& manifest) {
  std::vector<std::uint64_t> versions;
  for (const SavedFile& file : manifest.files) {
    versions.push_back(version_of(files, path, manifest, file));
  }
  return versions;
}

/// Removes what the servers of a resumed run have left of its final checkpoint, once `newest` has
/// come as far.
void prune_final_drafts(FileSystem& files, const std::string& folder, const Manifest& newest) {
  for (const Ancestor& ancestor : newest.lineage.resumed) {
    FinalDraft draft(files, folder, ancestor.run, 0, 0);
    const auto is_behind = [&](const Position& position) {
      return std::ranges::all_of(position.workers, [&](const Position::Worker& worker) {
        return worker.steps <= newest.step;
      });
    };
    if (draft.look() && std::ranges::all_of(draft.positions(), is_behind)) draft.discard();
  }
}

}  // namespace

Archivist::Archivist(const ShardOptions& options, Catalog& catalog)
    : options_(options), catalog_(catalog), history_{.lineage = {options.run}} {}

Archivist::~Archivist() = default;

FileSystem& Archivist::files() const {
  if (!options_.files) {
    fail("server {} keeps no checkpoints; start it with --checkpoint FOLDER", options_.shard);
  }
  return *options_.files;
}

Reply Archivist::handle(const CheckpointRequest& request) {
  if (restoring_ && !std::holds_alternative<NextSlice>(request)) fail("a load is under way");
  try {
    files();
    return std::visit([this](const auto& order) { return this->on(order); }, request);
  } catch (...) {
    saver_.reset();
    loader_.reset();
    throw;
  }
}

std::optional<std::uint64_t> Archivist::take_restored_step() {
  return std::exchange(restored_step_, std::nullopt);
}

void Archivist::interrupt() {
  if (restoring_) fail("a load is under way");
  saver_.reset();
}

void Archivist::note_change() {
  interrupt();
  ++history_.revision;
}

void Archivist::note_saved(const Saved& news) {
  history_.saved_revision = history_.revision;
  history_.has_saved = true;
  history_.has_metadata = news.has_metadata;
}

void Archivist::close() {
  saver_.reset();
  loader_.reset();
  base_.reset();
  if (!opened_) return;
  const OpenedSave save = *std::exchange(opened_, std::nullopt);
  Folder(files(), save.folder).sweep();
}

Folder::Latest Archivist::latest_in(const Folder& folder) const {
  return folder.latest(history_.has_saved ? std::optional(history_.lineage.run) : std::nullopt);
}

Reply Archivist::on(const FindCheckpoint& request) const {
  const Folder::Latest latest = latest_in(Folder(files(), request.folder));
  if (!latest.path) return Found{.passed_over = latest.passed_over};
  const std::string text = read_text(files(), *latest.path + "/" + manifest_name);
  return Found{*latest.path, Array(std::vector(text.begin(), text.end())), latest.passed_over};
}

std::optional<Manifest> Archivist::manifest_to_rest_on(const std::string& path,
                                                       const Base& base) const {
  try {
    Manifest manifest = read_manifest(files(), path);
    for (const SavedFile& file : manifest.files) {
      require_size(files(), path + "/" + manifest.path_of(file), file);
    }
    if (manifest.checksum == base.checksum &&
        path.ends_with("/" + checkpoint_name(manifest.number)) &&
        std::ranges::count(manifest.files, 0, &SavedFile::shard) <= increments_max &&
        versions_of(files(), path, manifest) == base.versions) {
      return manifest;
    }
    return std::nullopt;
  } catch (const Error&) {
    // A full checkpoint needs nothing of the damaged one.
    return std::nullopt;
  }
}

void Archivist::prune(const OpenedSave& save, const Manifest& newest) const {
  Folder(files(), save.folder).prune(newest, save.keep);
  prune_final_drafts(files(), save.folder, newest);
  // Final checkpoints go to the top of a server's folder, wherever the job saves. The lock is not
  // free if that is the folder above.
  if (!options_.saves_at_end || newest.lineage.resumed.empty()) return;
  if (const std::shared_ptr<void> lock = files().try_lock(".")) {
    Folder(files(), ".").prune({.lineage = newest.lineage, .step = newest.step}, SIZE_MAX);
    prune_final_drafts(files(), ".", newest);
  }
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
  // From here on the shards forget their changes, whether or not the save is published.
  const std::optional<Base> base = std::exchange(base_, std::nullopt);
  const Folder folder(files(), request.folder);
  if (request.keep == 0) fail("keep is out of range");
  if (folder.is_checkpoint()) {
    fail("{:?} is itself a checkpoint; save to the folder that holds it", request.folder);
  }
  opened_.reset();
  files().make_folder(request.folder);
  OpenedSave save = {request.folder, 0, request.keep, {}, {}, files().try_lock(request.folder)};
  if (!save.lock) {
    base_ = base;
    return SaveOpened{.busy = true};
  }
  folder.sweep();
  save.number = folder.next_number();

  SaveOpened reply = {save.number};
  const std::optional<std::string> path =
      request.incremental && base ? latest_in(folder).path : std::nullopt;
  if (const std::optional<Manifest> below =
          path ? manifest_to_rest_on(*path, *base) : std::nullopt) {
    save.base = below->files;
    save.base_versions = base->versions;
    reply.incremental = true;
    // Its step is not known yet, so it is taken to replace all that it might.
    const Manifest next = {
        .number = save.number, .lineage = history_.lineage, .step = UINT64_MAX, .files = save.base};
    if (!folder.surplus(next, save.keep).empty()) reply.base = {*path, below->checksum};
  }
  files().make_folder(folder.draft(save.number));
  opened_ = std::move(save);
  return reply;
}

Reply Archivist::on(const WritePart& request) {
  loader_.reset();
  const std::string draft = Folder(files(), request.folder).draft(request.number);
  saver_ = std::make_unique<Saver>(options_, catalog_, request, draft,
                                   Manifest{.number = request.number});
  return on(NextSlice{});
}

Reply Archivist::on(const PublishSave& request) {
  if (!opened_) fail("no save is open");
  if (request.metadata.size() > metadata_bytes_max) fail("the metadata is too long");
  const Folder folder(files(), opened_->folder);
  const std::string draft = folder.draft(opened_->number);
  Manifest manifest = join_receipts(files(), std::vector(options_.shards, draft));
  std::vector<std::uint64_t> versions = opened_->base_versions;
  for (const SavedFile& file : manifest.files) {
    files().remove(receipt_path(draft, file.shard));
    versions.push_back(version_of(files(), draft, manifest, file));
  }
  manifest.lineage = history_.lineage;
  manifest.revision = history_.revision;
  manifest.step = request.step;
  manifest.metadata.assign(request.metadata.span().begin(), request.metadata.span().end());
  manifest.files.insert(manifest.files.begin(), opened_->base.begin(), opened_->base.end());
  base_ = {folder.publish(draft, manifest), std::move(versions)};

  const OpenedSave save = *std::exchange(opened_, std::nullopt);
  try {
    prune(save, manifest);
  } catch (const Error& error) {
    return Progress{true, fmt::format("old checkpoints stay, because {}", error.what())};
  }
  return Progress{true};
}

Reply Archivist::on(const AbandonSave& /*request*/) {
  close();
  return Progress{true};
}

Reply Archivist::on(const VerifyPart& request) {
  saver_.reset();
  loader_ = std::make_unique<Loader>(options_, request);
  loader_->require_room(catalog_);
  if (options_.shard == 0) {
    verified_ = {request.checksum, versions_of(files(), request.path, loader_->manifest())};
  }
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
  if (saver_) {
    const bool done = saver_->advance(options_.slice_bytes);
    if (done) saver_.reset();
    return Progress{done};
  }
  if (!loader_) fail("no save or load is under way");
  Progress progress = {loader_->advance(options_.slice_bytes)};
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
