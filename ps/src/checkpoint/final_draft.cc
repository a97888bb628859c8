#include "ps/src/checkpoint/final_draft.h"

#include <algorithm>
#include <utility>

#include "ps/src/checkpoint/json.h"

namespace gradsum::ps {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(History, revision, loaded_revision, saved_revision, loads,
                                   has_metadata)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position::Worker, steps, staged, dismissed, assigns, assigning)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, shard, replica, backup, history, tables, workers)

namespace {

// What follows a replica's name: its position while it takes part and after it has left, and a
// position or a part that is still being written.
constexpr const char* present_suffix = ".present.json";
constexpr const char* left_suffix = ".left.json";
constexpr const char* open_position_suffix = ".open.json";
constexpr const char* open_part_suffix = ".open.part";

std::string writer_name(int shard, int replica) {
  return fmt::format("{}-replica-{}", shard_name(shard), replica);
}

std::string part_name(const std::string& writer, std::uint64_t key) {
  return fmt::format("{}.{:016x}.part", writer, key);
}

void remove_if_possible(const Folder& folder, const std::string& draft) {
  try {
    folder.remove_draft(draft);
  } catch (const Error&) {
    // Another replica is removing it too, or still writing into it and will then remove it.
    return;
  }
}

}  // namespace

FinalDraft::FinalDraft(FileSystem& files, const std::string& folder, std::uint64_t run, int shard,
                       int replica)
    : files_(files),
      folder_(files, folder),
      path_(folder_.final_draft(run)),
      own_(writer_name(shard, replica)) {}

void FinalDraft::post(const Position& own) {
  const std::string stem = path_ + "/" + own_;
  files_.make_folder(path_);
  write_text(files_, stem + open_position_suffix, Json(own).dump());
  files_.rename(stem + open_position_suffix, stem + present_suffix);
}

bool FinalDraft::look() {
  std::vector<std::string> names = files_.list(path_);
  std::ranges::sort(names);
  for (const std::string& name : names) {
    const std::string writer = name.substr(0, name.find('.'));
    if (!(name.ends_with(present_suffix) || name.ends_with(left_suffix)) || known_.contains(writer))
      continue;
    try {
      positions_.push_back(Json::parse(read_text(files_, path_ + "/" + name)).get<Position>());
      known_.insert(writer);
    } catch (const std::exception&) {
      // It has been renamed or removed since the listing. The next look tells which.
      continue;
    }
  }
  return std::exchange(names_, names) != names;
}

bool FinalDraft::has_own_position() const {
  return std::ranges::binary_search(names_, own_ + present_suffix);
}

bool FinalDraft::has_grown() {
  std::uint64_t bytes = 0;
  for (const std::string& name : names_) {
    if (!name.ends_with(open_part_suffix)) continue;
    try {
      const std::string part = path_ + "/" + name;
      for (const std::string& file : files_.list(part))
        bytes += files_.open(fmt::format("{}/{}", part, file))->size();
    } catch (const Error&) {
      // It has just been finished.
      continue;
    }
  }
  return std::exchange(open_bytes_, bytes) != bytes;
}

void FinalDraft::add_part(std::uint64_t key, const std::function<void(const std::string&)>& write) {
  const std::string open = path_ + "/" + own_ + open_part_suffix;
  files_.make_folder(open);
  try {
    write(open);
  } catch (const Error&) {
    // A full disk gets its room back.
    remove_if_possible(folder_, open);
    throw;
  }
  files_.rename(open, path_ + "/" + part_name(own_, key));
  files_.sync_folder(path_);
}

std::optional<std::string> FinalDraft::part(int shard, std::uint64_t key) const {
  for (const int replica : {0, 1}) {
    const std::string name = part_name(writer_name(shard, replica), key);
    if (std::ranges::binary_search(names_, name)) return path_ + "/" + name;
  }
  return std::nullopt;
}

void FinalDraft::publish(const std::vector<std::string>& parts, Manifest manifest) {
  manifest.number = folder_.next_number();
  for (SavedFile& file : manifest.files) file.checkpoint = manifest.number;
  // Not in a numbered draft, which another job's save may clear away.
  const std::string draft = fmt::format("{}/{}.all.part", path_, own_);
  const auto path_in = [&](const std::string& folder, std::size_t shard) {
    return folder + "/" + manifest.path_of(manifest.files[shard]);
  };
  files_.make_folder(draft);
  std::size_t moved = 0;
  try {
    for (; moved < parts.size(); ++moved)
      files_.rename(path_in(parts[moved], moved), path_in(draft, moved));
    folder_.publish(draft, manifest);
  } catch (const Error&) {
    // Another try needs them, and their servers may have gone.
    while (moved-- > 0) files_.rename(path_in(draft, moved), path_in(parts[moved], moved));
    throw;
  }
  discard();
}

void FinalDraft::leave() {
  // A save in the background may have overtaken its part.
  for (const std::string& name : files_.list(path_)) {
    if (name.starts_with(own_ + ".") && name.ends_with(".part"))
      remove_if_possible(folder_, fmt::format("{}/{}", path_, name));
  }
  const std::string stem = path_ + "/" + own_;
  if (files_.exists(stem + present_suffix))
    files_.rename(stem + present_suffix, stem + left_suffix);
  const auto has_left = [](const std::string& name) { return name.ends_with(left_suffix); };
  if (std::ranges::all_of(files_.list(path_), has_left)) discard();
}

void FinalDraft::discard() { remove_if_possible(folder_, path_); }

}  // namespace gradsum::ps
