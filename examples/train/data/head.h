#pragma once

#include <string>
#include <vector>

#include "examples/train/data/records.h"
#include "examples/train/data/source.h"
#include "examples/train/data/text.h"

namespace gradsum::train {

/// The first records of a file, as one separator cuts them.
struct Head {
  struct Row {
    std::vector<std::string> cells;
    Position begin;
    Position end;
    /// Whether its separators are followed by spaces, as in prose.
    bool spaced = false;
  };

  Syntax syntax;
  /// Never empty.
  std::vector<Row> rows;
};

/// One head for `separator`, or if that is empty, for each usual one, the likeliest first. Throws
/// Error if the source is empty or not text.
std::vector<Head> read_heads(const Source& source, const std::string& separator);

}  // namespace gradsum::train
