#pragma once

#include <string>
#include <vector>

#include "examples/train/export_folder.h"
#include "examples/train/model.h"
#include "examples/train/saved_job.h"

namespace gradsum::train {

/// A model as the files that docs/export.md describes.
class Export {
 public:
  explicit Export(const std::string& folder) : folder_(folder) {}

  /// Replaces the draft. Throws Error if the model has no names.
  void draft(const Model& model, const Table& names, const SavedJob& job);
  void publish() const;

 private:
  ExportFolder folder_;
  std::vector<std::string> files_;
  std::size_t unnamed_rows_ = 0;
};

}  // namespace gradsum::train
