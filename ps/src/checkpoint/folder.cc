#include "ps/src/checkpoint/folder.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/src/fail.h"
#include "ps/src/checkpoint/lineage.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

constexpr std::string_view prefix = "checkpoint-";
constexpr std::string_view final_prefix = "checkpoint-run-";
constexpr std::string_view draft_suffix = ".partial";
constexpr std::uint64_t manifest_bytes_max = std::uint64_t{128} << 20;

std::optional<std::uint64_t> number_of(std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::uint64_t number = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
  if (name != checkpoint_name(number) || number >= INT64_MAX) return std::nullopt;
  return number;
}

}  // namespace

std::unique_ptr<OutputFile> write_text(FileSystem& files, const std::string& path,
                                       const std::string& text) {
  std::unique_ptr<OutputFile> file = files.create(path);
  file->append(std::as_bytes(std::span(text)));
  return file;
}

bool is_checkpoint_file(const std::string& name) {
  return name == manifest_name || (name.starts_with("shard-") &&
                                   (name.ends_with(".safetensors") || name.ends_with(".json")));
}

std::string read_text(FileSystem& files, const std::string& path) {
  const std::unique_ptr<InputFile> file = files.open(path);
  const std::uint64_t bytes = file->size();
  if (bytes > manifest_bytes_max) {
    fail("{:?} cannot be used: expected at most {} bytes, got {}", path, manifest_bytes_max, bytes);
  }
  std::string text(bytes, ' ');
  file->read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

Manifest read_manifest(FileSystem& files, const std::string& path) {
  const std::string file = path + "/" + manifest_name;
  return parse_manifest(read_text(files, file), file);
}

std::optional<Manifest> try_manifest(FileSystem& files, const std::string& path) {
  try {
    return read_manifest(files, path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Manifest with_ancestors(FileSystem& files, const std::string& path, Manifest manifest) {
  for (const SavedFile& file : manifest.files) {
    if (manifest.version > 1 || file.shard != 0 || file.checkpoint == manifest.number) continue;
    if (const auto base = try_manifest(files, path + "/../" + checkpoint_name(file.checkpoint))) {
      manifest.lineage.resumed.push_back({base->lineage.run, base->step});
    }
  }
  return manifest;
}

bool Folder::is_numbered(const std::string& name) { return number_of(name).has_value(); }

std::vector<std::uint64_t> Folder::numbers() const {
  std::vector<std::uint64_t> numbers;
  for (const std::string& name : files_.list(path_)) {
    if (const std::optional<std::uint64_t> number = number_of(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::uint64_t Folder::next_number() const {
  const std::vector<std::uint64_t> taken = numbers();
  std::uint64_t number = taken.empty() ? 1 : taken.back() + 1;
  while (files_.exists(draft(number))) ++number;
  return number;
}

std::string Folder::checkpoint(std::uint64_t number) const {
  return path_ + "/" + checkpoint_name(number);
}

std::string Folder::draft(std::uint64_t number) const {
  return fmt::format("{}{}", checkpoint(number), draft_suffix);
}

std::string Folder::final_draft(std::uint64_t run) const {
  return fmt::format("{}/{}{:016x}{}", path_, final_prefix, run, draft_suffix);
}

std::vector<std::string> Folder::drafts() const {
  std::vector<std::string> paths;
  for (const std::string& name : files_.list(path_)) {
    if (name.starts_with(prefix) && name.ends_with(draft_suffix))
      paths.push_back(path_ + "/" + name);
  }
  return paths;
}

// Also if it has lost its manifest, so that the error names that.
bool Folder::is_checkpoint() const {
  return numbers().empty() && std::ranges::any_of(files_.list(path_), is_checkpoint_file);
}

std::string Folder::objection_to(const Manifest& manifest,
                                 std::span<const std::uint64_t> earlier) const {
  if (!manifest.lacks.empty()) return "lacks " + manifest.describe_lacks();
  for (std::size_t i = earlier.size(); i-- > 0 && (manifest.final || manifest.version == 1);) {
    const std::optional<Manifest> other = try_manifest(files_, checkpoint(earlier[i]));
    if (!other) continue;
    if (manifest.final && overtakes(*other, manifest))
      return "was saved after another job had resumed its run and gone further";
    if (was_stopped_without_workers(manifest, *other)) return "lacks the replicated parameters";
  }
  return {};
}

Folder::Latest Folder::latest(std::optional<std::uint64_t> own_run, bool asked_for) const {
  if (is_checkpoint()) return {path_};
  Latest found;
  const std::vector<std::uint64_t> all = numbers();
  for (std::size_t i = all.size(); i-- > 0;) {
    const std::string path = checkpoint(all[i]);
    const std::optional<Manifest> manifest = try_manifest(files_, path);
    if (!manifest) return {found.path.value_or(path), found.passed_over};
    const std::string objection = objection_to(*manifest, std::span(all).first(i));
    if (objection.empty()) {
      if (own_run.value_or(manifest->lineage.run) == manifest->lineage.run &&
          !(asked_for && manifest->periodic))
        return {path, found.passed_over};
      if (!found.path) found.path = path;
    } else if (!found.path && found.passed_over.empty()) {
      found.passed_over = fmt::format("{:?}, of step {}, {}, so it loads only by its own path",
                                      path, manifest->step, objection);
    }
  }
  return found;
}

Folder::Latest Folder::require_latest() const {
  Latest found = latest();
  if (found.path) return found;
  if (found.passed_over.empty()) fail("there is no checkpoint in {:?}", path_);
  fail("there is no whole checkpoint in {:?}; {}", path_, found.passed_over);
}

std::uint64_t Folder::publish(const std::string& from, const Manifest& manifest) const {
  const std::string to = checkpoint(manifest.number);
  write_text(files_, from + "/" + manifest_name, to_json(manifest))->sync();
  files_.sync_folder(from);
  // Read back before and after, since older checkpoints are about to go on the strength of this
  // one.
  require_complete(files_, from, read_manifest(files_, from));
  files_.rename(from, to);
  files_.sync_folder(path_);
  return read_manifest(files_, to).checksum;
}

std::vector<std::uint64_t> Folder::surplus(const Manifest& newest, std::size_t keep) const {
  std::set<std::uint64_t> needed;
  for (const SavedFile& file : newest.files) needed.insert(file.checkpoint);
  std::vector<std::uint64_t> surplus;
  const std::vector<std::uint64_t> all = numbers();
  for (auto number = all.rbegin(); number != all.rend(); ++number) {
    if (*number == newest.number) continue;
    const std::optional<Manifest> other = try_manifest(files_, checkpoint(*number));
    // It may be another run's, and rest on any of the earlier ones.
    if (!other) break;
    bool stays = !replaces(newest, *other);
    const bool is_alike =
        other->periodic == newest.periodic && other->lacks.empty() == newest.lacks.empty();
    if (!stays && is_alike && keep > 1) {
      stays = true;
      --keep;
    }
    if (!stays && !needed.contains(*number)) {
      surplus.push_back(*number);
      continue;
    }
    for (const SavedFile& file : other->files) needed.insert(file.checkpoint);
  }
  return surplus;
}

void Folder::prune(const Manifest& newest, std::size_t keep) const {
  // The latest first, so that an increment never outlives what it rests on.
  for (const std::uint64_t number : surplus(newest, keep)) {
    files_.rename(checkpoint(number), draft(number));
    files_.sync_folder(path_);
  }
  sweep();
}

void Folder::sweep() const {
  for (const std::string& draft : drafts()) {
    // Final drafts are written without the lock, and may hold the only copy of their rows.
    if (!draft.substr(path_.size() + 1).starts_with(final_prefix)) remove_draft(draft);
  }
}

void Folder::remove_draft(const std::string& draft) const {
  if (files_.is_link(draft)) return files_.remove(draft);
  for (const std::string& name : files_.list(draft)) {
    const std::string path = fmt::format("{}/{}", draft, name);
    if (is_checkpoint_file(name) || name == ".lock") {
      files_.remove(path);
    } else if (name.starts_with("shard-") && name.ends_with(".part")) {
      remove_draft(path);
    }
  }
  if (files_.list(draft).empty()) files_.remove(draft);
}

}  // namespace gradsum::ps
