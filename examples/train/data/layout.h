#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "examples/train/data/number.h"
#include "examples/train/data/records.h"
#include "examples/train/data/source.h"
#include "examples/train/data/text.h"

namespace gradsum::train {

enum class Format : std::uint8_t { csv, ratings, libsvm, criteo };

std::string_view to_string(Format format);

constexpr std::size_t criteo_numbers = 13;
constexpr std::size_t criteo_cells = 40;

/// What the user said about the files. Whatever is absent or empty is found out from them.
struct LayoutOptions {
  std::optional<Format> format{};
  std::string separator{};
  std::optional<Decimal> decimal{};
  std::string label{};
  std::vector<std::string> ignore{};
  std::vector<std::string> categorical{};
};

/// What all files of a job share. It comes from the first training file.
struct Schema {
  Format format = Format::csv;
  std::string separator{};
  /// Names are in lower case. They are empty for a ratings file without a header, and for criteo.
  std::string label{};
  std::vector<std::string> features{};
  /// The features whose numbers are only names.
  std::vector<std::string> categorical{};
};

/// A file, and where the schema's columns are in it.
struct Layout {
  Source source;
  Syntax syntax{};
  Decimal decimal = Decimal::unknown;
  /// The first row, below any title and header.
  Position begin{};
  /// Absent if the file has no labels.
  std::optional<std::size_t> label_cell{};
  /// One for each of the schema's features.
  std::vector<std::size_t> feature_cells{};
  std::size_t cell_count = 0;
};

/// All read only the top of the file, and throw Error if it does not fit or is ambiguous.
Schema find_schema(const Source& source, const LayoutOptions& options);
Layout find_layout(const Source& source, const Schema& schema);
/// Also takes a ratings or criteo file that is one column short, as one without labels.
Layout find_test_layout(const Source& source, const Schema& schema);

}  // namespace gradsum::train
