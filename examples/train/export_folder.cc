#include "examples/train/export_folder.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>

namespace gradsum::train {
namespace {

namespace fs = std::filesystem;

bool is_export_name(const std::string& name) {
  return name == ExportFolder::description_name || name.ends_with(".ids.csv") ||
         name.ends_with(".vectors.npy") || name.ends_with(".weights.npy") ||
         (name.starts_with("network.") && name.ends_with(".npy"));
}

/// What the model.json at `path` lists, and itself; nothing if it is not gradsum-train's.
std::vector<std::string> files_listed_in(const fs::path& path) {
  std::ifstream file(path);
  const auto json = nlohmann::json::parse(file, nullptr, false);
  if (!json.is_object() || json.value("program", nlohmann::json()) != "gradsum-train") return {};
  auto files = json.value("files", std::vector<std::string>());
  files.emplace_back(ExportFolder::description_name);
  return files;
}

}  // namespace

bool ExportFolder::would_write(const std::string& folder, const std::string& path) {
  std::error_code ignored;
  const fs::path full = fs::weakly_canonical(fs::absolute(path), ignored);
  return fs::equivalent(folder, full.parent_path(), ignored) && is_export_name(full.filename());
}

ExportFolder::ExportFolder(const std::string& folder)
    : folder_(folder),
      draft_(folder_ / ".gradsum-train.tmp"),
      mark_(folder_ / ".gradsum-train.replacing") {
  std::error_code error;
  made_folder_ = fs::create_directories(folder_, error);
  if (error) throw Error(fmt::format("cannot write {}: {}", folder, error.message()));
  lock_.reset(std::fopen(folder_.c_str(), "re"));
  if (!lock_) fail_to_write(folder);
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw Error(fmt::format("another job is exporting to {}", folder));
  earlier_files();
  fs::remove_all(draft_, error);
  fs::create_directory(draft_, error);
  if (error) throw Error(fmt::format("cannot write {}: {}", folder, error.message()));
  // Until there is something to keep in it, so that a job that is killed leaves nothing.
  fs::remove(draft_);
}

ExportFolder::~ExportFolder() {
  std::error_code ignored;
  fs::remove_all(draft_, ignored);
  // That fails unless it is still empty.
  if (made_folder_) fs::remove(folder_, ignored);
}

std::vector<std::string> ExportFolder::earlier_files() const {
  const std::vector<std::string> listed = files_listed_in(folder_ / description_name);
  const bool interrupted = fs::exists(mark_);
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!is_export_name(name)) continue;
    if (entry.is_directory() || (!interrupted && std::ranges::count(listed, name) == 0)) {
      throw Error(fmt::format("--export could overwrite {}, which gradsum-train did not write",
                              entry.path().string()));
    }
    files.insert(name == description_name ? files.begin() : files.end(), name);
  }
  return files;
}

const fs::path& ExportFolder::make_draft() const {
  fs::create_directory(draft_);
  return draft_;
}

void ExportFolder::publish(const std::vector<std::string>& files) const {
  const std::vector<std::string> earlier = earlier_files();
  if (!std::ofstream(mark_)) fail_to_write(mark_.string());
  for (const std::string& name : earlier) fs::remove(folder_ / name);
  for (const std::string& name : files) fs::rename(draft_ / name, folder_ / name);
  fs::remove(mark_);
}

}  // namespace gradsum::train
