#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "examples/train/data/file.h"

namespace gradsum::train {

/// The folder of --export. Files are drafted in a hidden subfolder, which the destructor removes,
/// and then replace the folder's earlier export. No other file is touched.
class ExportFolder {
 public:
  static constexpr const char* description_name = "model.json";

  /// Whether an export to `folder`, which may be empty for none, could write to `path`.
  static bool would_write(const std::string& folder, const std::string& path);

  /// Makes the folder if need be, and locks it. Throws Error if it cannot be written, if another
  /// job exports to it, or if it has a file that an export could overwrite and did not write.
  explicit ExportFolder(const std::string& folder);
  ExportFolder(const ExportFolder&) = delete;
  ExportFolder& operator=(const ExportFolder&) = delete;
  ~ExportFolder();

  const std::filesystem::path& make_draft() const;
  /// Moves these out of the draft, in order.
  void publish(const std::vector<std::string>& files) const;

 private:
  /// The files of the earlier export, model.json first. Throws Error as the constructor does.
  std::vector<std::string> earlier_files() const;

  std::filesystem::path folder_;
  std::filesystem::path draft_;
  /// It is there while files are being replaced, and so shows whose they are after a kill.
  std::filesystem::path mark_;
  bool made_folder_ = false;
  File lock_;
};

}  // namespace gradsum::train
