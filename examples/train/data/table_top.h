#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "examples/train/data/head.h"
#include "examples/train/data/layout.h"

// Where the header and the data start at the top of a file, and what its columns hold.

namespace gradsum::train {

using Names = std::vector<std::string>;

std::optional<std::size_t> index_of(const Names& names, const std::string& name);
/// "1", "2" and so on.
Names numbered_names(std::size_t count);
/// Returns `name` in lower case. Throws Error, naming `flag`, unless it is among `names`.
std::string require_column(const Source& source, const Names& names, std::string_view flag,
                           const std::string& name);

struct Header {
  const Head* head;
  const Head::Row* row;
  /// In lower case, and made distinct as "name", "name.1", ...
  Names names;
};

/// The widest row, under any separator, that has one of `wanted` and is wider than all above it.
/// That passes over a title that mentions a column, and over data that happens to spell one.
std::optional<Header> find_header(const std::vector<Head>& heads, const Names& wanted);

/// The top of a file that need have no header. It borrows its head.
struct TableTop {
  const Head* head = nullptr;
  /// How many cells most rows have.
  std::size_t cells = 0;
  /// The number of titles, lines of prose and header rows.
  std::size_t rows_above = 0;
  /// Empty unless one of those is a header.
  Names names{};

  /// Never empty, unless the file has a header and nothing else.
  std::span<const Head::Row> data() const { return std::span(head->rows).subspan(rows_above); }
  /// The numbers in a column of the data, if most of its values are numbers.
  std::vector<double> numbers(std::size_t column) const;
  bool has_fractions(std::size_t column) const;

  /// Whether every row of the data ends in an empty cell, as after a trailing separator.
  bool ends_empty() const;

  /// Takes the first row of the data for the header.
  void promote_header();
  /// A layout that starts at the data. Its notice names the rows above, but for a `known_header`.
  Layout layout(const Source& source, bool known_header) const;
};

/// Under the separator that gives the most rows the same number of cells, at least `cells_min`.
std::optional<TableTop> find_table(const std::vector<Head>& heads, std::size_t cells_min);

}  // namespace gradsum::train
