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
  // A column of a file without a header is named by its number, from 1.
  std::string label{};
  std::vector<std::string> ignore{};
  std::vector<std::string> categorical{};
  std::vector<std::string> lists{};
  std::string weight{};
  std::string user{};
  std::string item{};
  /// Whether rows are interactions of users and items, and have no label.
  bool interactions = false;
};

/// What all files of a job share. It comes from the first training file.
struct Schema {
  Format format = Format::csv;
  std::string separator{};
  /// Names are in lower case. Those of ratings are empty if neither a header nor the user gave any.
  std::string label{};
  std::vector<std::string> features{};
  /// The features whose numbers are only names.
  std::vector<std::string> categorical{};
  std::vector<std::string> lists{};
  /// The columns that are left out on purpose.
  std::vector<std::string> ignored{};
  std::string weight{};
  /// How many cells the rows of a csv file without a header have; 0 if there is a header.
  std::size_t numbered_cells = 0;
  /// Whether ratings start with the user, the item and the rating, as files without names must.
  bool in_place = true;
  bool interactions = false;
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
  std::optional<std::size_t> weight_cell{};
  std::size_t cell_count = 0;
  /// For libsvm: whether a row's first word is its label, or stands in for one.
  bool starts_with_label = true;
  /// Says which rows or columns were passed over, if the user may not expect it.
  std::string notice{};
};

/// Both read only the top of the file, and throw Error if it does not fit or is ambiguous.
Schema find_schema(const Source& source, const LayoutOptions& options,
                   std::vector<std::string>& notices);
/// A test file may lack the label and the weight.
Layout find_layout(const Source& source, const Schema& schema, bool for_test);

/// I1 to I13 and C1 to C26, in lower case.
std::vector<std::string> criteo_names();

}  // namespace gradsum::train
