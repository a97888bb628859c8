#include "ps/src/checkpoint/publication.h"

#include <algorithm>
#include <utility>

#include <ranges>
#include "core/src/fail.h"
#include "ps/src/checkpoint/final_draft.h"
#include "ps/src/checkpoint/receipt.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

/// It bounds the files that a load reads, and the old checkpoints that cannot be pruned.
constexpr std::size_t increments_max = 16;

/// The link that the next save after `below` makes. Once the chain is full, it takes the place of
/// the first link that is no larger than all after it, and of those. So a row is written again only
/// as often as a link can double, and all rows only once the increments are as large as they are.
std::size_t next_link(const Manifest& below) {
  const std::vector<std::span<const SavedFile>> links = below.links();
  if (links.size() <= increments_max) return links.size();
  std::size_t chosen = increments_max;
  std::uint64_t later_bytes = 0;
  for (std::size_t link = links.size(); link-- > 0;) {
    std::uint64_t bytes = 0;
    for (const SavedFile& file : links[link]) bytes += file.bytes;
    if (bytes <= later_bytes) chosen = std::min(chosen, link);
    later_bytes += bytes;
  }
  return chosen;
}

std::uint64_t version_of(FileSystem& files, const std::string& path, const Manifest& manifest,
                         const SavedFile& file) {
  return files.open(path + "/" + manifest.path_of(file))->version();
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

Publication::Base Publication::base_of(FileSystem& files, const std::string& path,
                                       const Manifest& manifest) {
  Base base = {manifest.checksum};
  for (const SavedFile& file : manifest.files)
    base.versions.push_back(version_of(files, path, manifest, file));
  return base;
}

Publication::Publication(const ShardOptions& options, OpenSave request, std::shared_ptr<void> lock,
                         const std::optional<Base>& base, const History& history, std::uint64_t id)
    : options_(options),
      files_(*options.files),
      request_(std::move(request)),
      folder_(files_, request_.folder),
      lock_(std::move(lock)),
      plan_{.id = id},
      own_{.lineage = history.lineage, .periodic = request_.periodic, .step = request_.step} {
  folder_.sweep();
  own_.number = plan_.number = folder_.next_number();
  if (request_.incremental && base) rest_on(*base, history);
  files_.make_folder(folder_.draft(plan_.number));
}

void Publication::rest_on(const Base& base, const History& history) {
  const bool prefers_own = history.has_saved || request_.periodic;
  const std::optional<std::string> path =
      base.number
          ? folder_.checkpoint(*base.number)
          : folder_.latest(prefers_own ? std::optional(history.lineage.run) : std::nullopt).path;
  if (!path) return;
  Manifest below;
  try {
    below = read_manifest(files_, *path);
    for (const SavedFile& file : below.files)
      require_size(files_, *path + "/" + below.path_of(file), file);
    if (below.checksum != base.checksum || !path->ends_with("/" + checkpoint_name(below.number)) ||
        base_of(files_, *path, below).versions != base.versions)
      return;
  } catch (const Error&) {
    // A full checkpoint needs nothing of the damaged one.
    return;
  }
  plan_.link = static_cast<std::uint32_t>(next_link(below));
  plan_.base = *path;
  for (const std::span<const SavedFile> link : below.links() | std::views::take(plan_.link))
    own_.files.insert(own_.files.end(), link.begin(), link.end());
  versions_ = base.versions;
  versions_.resize(own_.files.size());

  // A checkpoint that goes is no loss if it would have the same damage.
  Manifest next = own_;
  next.step = UINT64_MAX;
  std::vector<Manifest> going;
  for (const std::uint64_t number : folder_.surplus(next, request_.keep))
    going.push_back(read_manifest(files_, folder_.checkpoint(number)));
  std::vector<std::uint32_t> doubted;
  for (std::uint32_t place = 0; place < own_.files.size(); ++place) {
    const auto lacks_it = [&](const Manifest& other) {
      return std::ranges::count(other.files, own_.files[place]) == 0;
    };
    if (std::ranges::any_of(going, lacks_it)) doubted.push_back(place);
  }
  plan_.doubted = Array(std::move(doubted));
}

void Publication::fix(const History& history, std::uint64_t step) {
  own_.revision = history.revision;
  own_.loads = history.loads;
  if (request_.periodic) own_.step = step;
}

bool Publication::has_all_receipts() const {
  std::vector<std::string> names = files_.list(folder_.draft(plan_.number));
  std::ranges::sort(names);
  for (int shard = 0; shard < options_.shards; ++shard) {
    if (!std::ranges::binary_search(names, receipt_name(shard, plan_.id))) return false;
  }
  return true;
}

std::uint64_t Publication::draft_bytes() const {
  std::uint64_t bytes = 0;
  for (int shard = 0; shard < options_.shards; ++shard) {
    const std::string path = folder_.draft(plan_.number) + "/" + SavedFile{.shard = shard}.name();
    bytes += files_.exists(path) ? files_.open(path)->size() : 0;
  }
  return bytes;
}

std::string Publication::publish() {
  const std::string draft = folder_.draft(plan_.number);
  Manifest manifest = join_receipts(files_, std::vector(options_.shards, draft), plan_.id);
  for (const SavedFile& file : manifest.files) {
    files_.remove(draft + "/" + receipt_name(file.shard, plan_.id));
    versions_.push_back(version_of(files_, draft, manifest, file));
  }
  manifest.lineage = own_.lineage;
  manifest.revision = own_.revision;
  manifest.loads = own_.loads;
  manifest.periodic = own_.periodic;
  manifest.step = own_.step;
  manifest.metadata.assign(request_.metadata.span().begin(), request_.metadata.span().end());
  manifest.files.insert(manifest.files.begin(), own_.files.begin(), own_.files.end());
  result_ = {folder_.publish(draft, manifest), versions_};
  if (manifest.periodic) result_->number = manifest.number;

  const std::shared_ptr<void> lock = std::move(lock_);
  try {
    prune(manifest);
  } catch (const Error& error) {
    return fmt::format("old checkpoints stay, because {}", error.what());
  }
  return {};
}

void Publication::prune(const Manifest& newest) const {
  folder_.prune(newest, request_.keep);
  if (newest.periodic) return;
  prune_final_drafts(files_, request_.folder, newest);
  // Final checkpoints go to the top of a server's folder, wherever the job saves. The lock is not
  // free if that is the folder above.
  if (!options_.saves_at_end || newest.lineage.resumed.empty()) return;
  if (const std::shared_ptr<void> lock = files_.try_lock(".")) {
    Folder(files_, ".").prune({.lineage = newest.lineage, .step = newest.step}, SIZE_MAX);
    prune_final_drafts(files_, ".", newest);
  }
}

void Publication::abandon() {
  const std::shared_ptr<void> lock = std::move(lock_);
  try {
    if (lock) folder_.sweep();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see the header.
  }
}

}  // namespace gradsum::ps
