#include "ps/src/checkpoint/archivist.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/checkpoint/loader.h"
#include "ps/src/checkpoint/saver.h"

namespace gradsum::ps {
namespace {

/// It bounds the files that a load reads, and the old checkpoints that cannot be pruned.
constexpr std::ptrdiff_t increments_max = 16;

/// The files of the folder's latest checkpoint, if that is `base` and can bear one more increment.
std::vector<SavedFile> files_to_rest_on(FileSystem& files, const Folder& folder,
                                        std::uint64_t base) {
  const std::vector<std::uint64_t> numbers = folder.numbers();
  if (numbers.empty()) return {};
  try {
    const std::string path = folder.checkpoint(numbers.back());
    const Manifest latest = read_manifest(files, path);
    if (latest.checksum != base || latest.number != numbers.back() ||
        std::ranges::count(latest.files, 0, &SavedFile::shard) > increments_max) {
      return {};
    }
    for (const SavedFile& file : latest.files) {
      require_size(files, path + "/" + latest.path_of(file), file);
    }
    return latest.files;
  } catch (const Error&) {
    // A whole checkpoint needs nothing of the damaged one.
    return {};
  }
}

}  // namespace

Archivist::Archivist(const ShardOptions& options, Catalog& catalog)
    : options_(options), catalog_(catalog) {}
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
  changed_ = true;
  written_to_.clear();
}

Reply Archivist::on(const FindCheckpoint& request) const {
  const std::optional<std::string> path = Folder(files(), request.folder).latest();
  if (!path) return Found{};
  const std::string text = read_text(files(), *path + "/" + manifest_name);
  return Found{*path, Array(std::vector(text.begin(), text.end()))};
}

Reply Archivist::on(const OpenSave& request) {
  // From here on the shards forget their changes, whether or not the save is published.
  const std::optional<std::uint64_t> base = std::exchange(base_, std::nullopt);
  const Folder folder(files(), request.folder);
  if (folder.latest() == request.folder) {
    fail("{:?} is itself a checkpoint; save to the folder that holds it", request.folder);
  }
  opened_.reset();
  files().make_folder(request.folder);
  OpenedSave save = {request.folder, 0, {}, files().lock(request.folder)};
  folder.sweep();
  save.number = folder.next_number();
  if (request.incremental && base) save.base = files_to_rest_on(files(), folder, *base);
  files().make_folder(folder.draft(save.number));
  opened_ = std::move(save);
  return SaveOpened{opened_->number, !opened_->base.empty()};
}

Reply Archivist::on(const WritePart& request) {
  loader_.reset();
  const Folder folder(files(), request.folder);
  written_to_ = folder.checkpoint(request.number);
  saver_ = std::make_unique<Saver>(options_, catalog_, request, folder.draft(request.number));
  return on(NextSlice{});
}

Reply Archivist::on(const PublishSave& request) {
  if (!opened_) fail("no save is open");
  if (request.keep == 0 || request.metadata.size() > metadata_bytes_max) {
    fail("keep or the metadata is out of range");
  }
  const Folder folder(files(), opened_->folder);
  Manifest manifest = folder.join_receipts(folder.draft(opened_->number), options_.shards);
  manifest.step = request.step;
  manifest.metadata.assign(request.metadata.span().begin(), request.metadata.span().end());
  manifest.files.insert(manifest.files.begin(), opened_->base.begin(), opened_->base.end());
  base_ = folder.publish(manifest);
  const std::shared_ptr<void> lock = std::exchange(opened_, std::nullopt)->lock;
  try {
    folder.prune(request.keep);
  } catch (const Error& error) {
    return Progress{true, fmt::format("old checkpoints stay, because {}", error.what())};
  }
  return Progress{true};
}

Reply Archivist::on(const AbandonSave& /*request*/) {
  saver_.reset();
  if (opened_) Folder(files(), std::exchange(opened_, std::nullopt)->folder).sweep();
  return Progress{true};
}

Reply Archivist::on(const VerifyPart& request) {
  saver_.reset();
  loader_ = std::make_unique<Loader>(options_, request);
  return on(NextSlice{});
}

Reply Archivist::on(const RestorePart& /*request*/) {
  if (!loader_) fail("no checkpoint has been verified");
  loader_->require_ready(catalog_);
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
    restored_step_ = loader_->manifest().step;
    base_.reset();
    if (loader_->keeps_rules()) base_ = loader_->manifest().checksum;
    loader_.reset();
    changed_ = false;
  }
  return progress;
}

std::string Archivist::save_alone(const std::string& folder_path, std::uint64_t job,
                                  std::uint64_t step) {
  saver_.reset();
  base_.reset();
  const Folder folder(files(), folder_path);
  // It would only hide a checkpoint that is newer, or that has the workers' metadata.
  const auto normal = [](const std::string& path) {
    return std::filesystem::path(path).lexically_normal();
  };
  if (const std::optional<std::string> latest = folder.latest();
      !changed_ || (latest && normal(*latest) == normal(written_to_))) {
    return fmt::format("shard {} has no changes to save", options_.shard);
  }
  // The shards cannot agree on a number, but they know the job and the step.
  const std::string draft = folder.draft(fmt::format("checkpoint-job-{:016x}-step-{}", job, step));
  files().make_folder(draft);
  Saver(options_, catalog_, {.folder = folder_path}, draft).advance(SIZE_MAX);

  std::string waiting =
      fmt::format("shard {} has saved its part of step {}, which counts once all {} have",
                  options_.shard, step, options_.shards);
  Manifest manifest;
  try {
    if (!folder.has_receipts(draft, options_.shards)) return waiting;
    manifest = folder.join_receipts(draft, options_.shards);
    manifest.number = folder.next_number();
    files().rename(draft, folder.draft(manifest.number));
  } catch (const Error&) {
    // Of two shards that both find all parts, one takes the draft from under the other.
    if (files().exists(draft)) throw;
    return waiting;
  }
  manifest.step = step;
  for (SavedFile& file : manifest.files) file.checkpoint = manifest.number;
  folder.publish(manifest);
  const bool whole = manifest.variables.size() == catalog_.entries().size();
  return fmt::format("saved step {} as {:?}{}", step, folder.checkpoint(manifest.number),
                     whole ? "" : ", without the replicated parameters, which only workers hold");
}

}  // namespace gradsum::ps
