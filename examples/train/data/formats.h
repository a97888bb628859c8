#pragma once

#include "examples/train/data/table_top.h"

// The parts of layout.h that differ by format. Each takes the heads of its file.

namespace gradsum::train {

/// The names by which a csv file's label is found, unless the user gives one.
inline Names usual_labels() { return {"label", "target", "class", "y"}; }

/// Whether it is a label and numbers with no header.
bool is_label_and_numbers(const TableTop& top);
void find_csv_columns(const Source& source, const std::vector<Head>& heads,
                      const LayoutOptions& options, Schema& schema,
                      std::vector<std::string>& notices);
Layout csv_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                  bool for_test);
/// For a file whose header has these names. Throws Error if it lacks a feature.
void place_by_name(const Names& names, const Schema& schema, Layout& layout);

/// Whether its header names a rating, or it has none and starts with two ids and a number.
bool is_ratings(const TableTop& top);
void find_ratings_columns(const Source& source, const std::vector<Head>& heads,
                          const LayoutOptions& options, Schema& schema,
                          std::vector<std::string>& notices);
Layout ratings_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                      bool for_test);

}  // namespace gradsum::train
