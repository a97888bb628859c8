#include "ps/src/checkpoint/rewriter.h"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <set>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/checkpoint/lineage.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

// What a crash leaves under these names is removed as any file that no manifest lists.
constexpr const char* new_file_name = "shard-new.safetensors";
constexpr const char* new_manifest_name = "shard-new.json";

void add_rows(const TableOptions& table, const std::deque<TensorReader>& sources,
              const Rewriter::Choose& choose, std::vector<TensorSource>& tensors) {
  for (const auto kind : {SavedRows::Kind::rows, SavedRows::Kind::counts}) {
    if (kind == SavedRows::Kind::counts && table.min_count == 1) break;
    std::vector<SavedRows> parts;
    std::vector<std::vector<bool>> kept;
    for (const TensorReader& file : sources)
      kept.push_back(choose(table, parts.emplace_back(file, table, kind)));
    SavedRows::add_copy(table, std::move(parts), std::move(kept), tensors);
  }
}

void add_elements(const ParameterOptions& parameter, const TensorReader& file,
                  std::vector<TensorSource>& tensors) {
  const SavedElements saved(file, parameter);
  const auto read = [saved](std::size_t plane, std::size_t first, std::span<float> out) {
    saved.read(plane, saved.range().begin + first, out);
  };
  add_parameter(parameter, saved.range(), read, tensors);
}

}  // namespace

Rewriter::Rewriter(FileSystem& files, const std::string& folder)
    : files_(files), folder_(files, folder) {
  const bool is_one = folder_.is_checkpoint();
  if (!is_one && folder_.numbers().empty()) fail("there is no checkpoint in {:?}", folder);
  if (is_one) {
    const Manifest manifest = read_manifest(files, folder);
    const std::string name = std::filesystem::weakly_canonical(folder).filename();
    if (name == checkpoint_name(manifest.number) ||
        std::ranges::count(manifest.files, manifest.number, &SavedFile::checkpoint) !=
            std::ssize(manifest.files)) {
      fail("{:?} is one checkpoint of a folder, and they share files; name that folder", folder);
    }
  }
  lock_ = files.try_lock(folder);
  if (!lock_) fail("a job is saving to {:?}; try again when it has done", folder);
  std::vector<std::string> paths(is_one ? 1 : 0, folder);
  for (const std::uint64_t number : folder_.numbers())
    paths.insert(paths.begin(), folder_.checkpoint(number));
  for (const std::string& path : paths) {
    const Manifest manifest = with_ancestors(files, path, read_manifest(files, path));
    // Files are known by the number of their checkpoint.
    if (!is_one && (files.is_link(path) || path != folder_.checkpoint(manifest.number)))
      fail("{:?} is a link or has been renamed; move it out of the folder first", path);
    for (const SavedFile& file : manifest.files) {
      if (const std::string name = path + "/" + manifest.path_of(file); files.is_link(name))
        fail("{:?} is a link, whose target would stay as it is; put the file in its place", name);
    }
    checkpoints_.push_back({path, manifest});
  }
  carry_over_lacks();
}

// Version 1 shows what a stopped server has saved only by comparison with a manifest that may be
// about to change.
void Rewriter::carry_over_lacks() {
  for (auto entry = checkpoints_.begin(); entry != checkpoints_.end(); ++entry) {
    const auto shows_it = [&](const Entry& before) {
      return was_stopped_without_workers(entry->manifest, before.manifest);
    };
    if (std::none_of(entry + 1, checkpoints_.end(), shows_it)) continue;
    entry->manifest.lacks.insert("the replicated parameters");
    replace_manifest(*entry);
  }
}

std::vector<std::string> Rewriter::clear_drafts() const {
  folder_.sweep();
  return folder_.drafts();
}

std::string Rewriter::home_of(const Entry& entry, const SavedFile& file) {
  if (file.checkpoint == entry.manifest.number) return entry.path;
  return entry.path + "/../" + checkpoint_name(file.checkpoint);
}

SavedFile Rewriter::write(const Entry& entry, const SavedFile& model,
                          std::span<const SavedFile> sources, const Choose& choose) const {
  const auto path_of = [&](const SavedFile& file) {
    return entry.path + "/" + entry.manifest.path_of(file);
  };
  std::deque<TensorReader> readers;
  for (const SavedFile& file : sources) readers.emplace_back(files_, path_of(file));
  const TensorReader own(files_, path_of(model));
  std::vector<TensorSource> tensors;
  for (const SavedVariable& variable : entry.manifest.variables) {
    if (const auto* table = std::get_if<TableOptions>(&variable.declaration)) {
      add_rows(*table, readers, choose, tensors);
    } else {
      add_elements(std::get<ParameterOptions>(variable.declaration), own, tensors);
    }
  }
  const std::string home = home_of(entry, model);
  const std::string draft = home + "/" + new_file_name;
  TensorWriter writer(files_.create_for(draft, path_of(model)));
  Work work;
  writer.plan(std::move(tensors), work);
  work.finish();
  writer.sync();
  const SavedFile file = {model.checkpoint, model.shard,       model.shards,
                          writer.bytes(),   writer.checksum(), true};
  files_.rename(draft, path_of(file));
  files_.sync_folder(home);
  return file;
}

void Rewriter::replace_manifest(const Entry& entry) const {
  // The old files are about to go on the strength of the new ones.
  require_complete(files_, entry.path, entry.manifest);
  const std::string draft = entry.path + "/" + new_manifest_name;
  const std::string target = entry.path + "/" + manifest_name;
  const std::string text = to_json(entry.manifest);
  const std::unique_ptr<OutputFile> file = files_.create_for(draft, target);
  file->append(std::as_bytes(std::span(text)));
  file->sync();
  files_.rename(draft, target);
  files_.sync_folder(entry.path);
}

void Rewriter::edit(const std::function<void()>& change) const {
  try {
    change();
  } catch (const Error&) {
    remove_unlisted();
    throw;
  }
  remove_unlisted();
}

void Rewriter::remove_unlisted() const {
  std::set<std::pair<std::uint64_t, std::string>> listed;
  for (const Entry& entry : checkpoints_) {
    // A manifest that a failed run has renamed may not be on the disk yet.
    files_.sync_folder(entry.path);
    for (const SavedFile& file : read_manifest(files_, entry.path).files)
      listed.emplace(file.checkpoint, file.name());
  }
  for (const Entry& entry : checkpoints_) {
    for (const std::string& name : files_.list(entry.path)) {
      if (name != manifest_name && is_checkpoint_file(name) &&
          !listed.contains({entry.manifest.number, name}))
        files_.remove(entry.path + "/" + name);
    }
    files_.sync_folder(entry.path);
  }
}

}  // namespace gradsum::ps
