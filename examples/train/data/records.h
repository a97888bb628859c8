#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "examples/train/data/source.h"
#include "examples/train/data/splitter.h"

namespace gradsum::train {

constexpr std::size_t record_bytes_max = std::size_t{16} << 20;

/// How a file's bytes fall into records.
struct Syntax {
  char newline = '\n';
  /// As Splitter takes it.
  std::string separator = " ";
  /// Whether lines that start with # are left out.
  bool comments = false;
  /// Whether a line of separators alone is a record, all of whose cells are missing.
  bool empty_rows = false;
};

struct Position {
  std::int64_t offset = 0;
  std::int64_t line = 1;
};

/// A line, or several that a quoted cell joins.
struct Record {
  std::string_view text;
  std::int64_t line = 0;
};

/// Reads the records of part of a source, leaving out those with nothing but spaces and separators
/// unless the syntax keeps them. It borrows the source and the syntax.
class RecordReader {
 public:
  /// It reads those that start before the offset `stop`, each to its end.
  RecordReader(const Source& source, const Syntax& syntax, Position begin, std::int64_t stop);

  /// Moves past the next line end, or to `stop` if there is none before it.
  void skip_line();

  /// The text lasts until the next call. Throws Error for a quote that is never closed and for a
  /// record over `record_bytes_max`.
  std::optional<Record> next();

  /// Just after the latest record.
  Position position() const { return position_; }

 private:
  std::string_view unread() const { return std::string_view(buffer_).substr(start_); }
  /// The offset in unread() of the first line end at or after `from`, reading on as needed.
  std::size_t find_line_end(std::size_t from);
  void read_more();
  bool is_empty(std::string_view text) const;

  const Source& source_;
  const Syntax& syntax_;
  Position position_;
  std::int64_t stop_;
  std::string buffer_;
  std::size_t start_ = 0;
  /// Whether the buffer has any.
  bool has_quotes_ = false;
  Splitter splitter_;
};

}  // namespace gradsum::train
