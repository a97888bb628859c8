#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ps/src/checkpoint/mapped_table.h"
#include "ps/src/checkpoint/part.h"

namespace gradsum::ps {

/// A saved parameter in mapped files.
struct MappedParameter {
  /// Fills `out`, which has room for all values.
  void read(std::span<float> out) const { read_values(parts, 0, out); }

  ParameterOptions options;
  std::shared_ptr<const std::vector<MappedTable::File>> files;
  std::vector<SavedElements> parts{};
};

/// A verified checkpoint, for reading. Its parts do not need it or each other.
struct MappedCheckpoint {
  /// Absolute.
  std::string path;
  Manifest manifest;
  std::vector<std::shared_ptr<const MappedTable>> tables{};
  std::vector<std::shared_ptr<const MappedParameter>> parameters{};
  /// As in Folder::Latest.
  std::string passed_over{};
};

/// The one that a load of `folder` would take, also while a job saves there. Throws Error naming
/// what is missing or damaged.
MappedCheckpoint map_latest(const std::string& folder);

}  // namespace gradsum::ps
