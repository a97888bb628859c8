#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "examples/train/model.h"
#include "examples/train/saved_job.h"

namespace gradsum::train {

/// A model as the files that docs/export.md describes. They are drafted in a hidden subfolder,
/// which the destructor removes.
class Export {
 public:
  /// Makes the folder if need be. Throws Error if it cannot be written, or if another program's
  /// model.json is in it.
  explicit Export(const std::string& folder);
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export();

  /// Replaces the draft. Throws Error if the model has no names.
  void draft(const Model& model, const Table& names, const SavedJob& job);
  /// Puts the draft in place of the folder's earlier export, and model.json last. Other files stay.
  void publish() const;

 private:
  /// The files that the folder's model.json lists.
  std::vector<std::string> published_files() const;

  std::filesystem::path folder_;
  std::filesystem::path draft_;
  bool made_folder_ = false;
  std::vector<std::string> files_;
  std::size_t unnamed_rows_ = 0;
};

}  // namespace gradsum::train
