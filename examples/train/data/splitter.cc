#include "examples/train/data/splitter.h"

#include <csv.h>

#include <algorithm>
#include <new>

#include "examples/train/data/text.h"

namespace gradsum::train {
namespace {

bool uses_quotes(std::string_view text, std::string_view separator) {
  return separator.size() == 1 && separator != " " && text.find('"') != std::string_view::npos;
}

}  // namespace

Cells Splitter::split(std::string_view record, std::string_view separator) {
  if (uses_quotes(record, separator)) {
    split_quoted(record, separator.front());
  } else if (separator == " ") {
    cells_.clear();
    for (auto word = take_word(record); !word.empty(); word = take_word(record)) {
      cells_.push_back(word);
    }
  } else if (separator.size() == 1) {
    split_plain(record, separator.front());
  } else {
    cells_.clear();
    for (std::size_t end = 0; end != std::string_view::npos;) {
      end = record.find(separator);
      cells_.push_back(trim(record.substr(0, end)));
      if (end != std::string_view::npos) record.remove_prefix(end + separator.size());
    }
  }
  return cells_;
}

bool Splitter::ends_in_quotes(std::string_view text, std::string_view separator) {
  return uses_quotes(text, separator) && std::count(text.begin(), text.end(), '"') % 2 == 1 &&
         !split_quoted(text, separator.front());
}

void Splitter::split_plain(std::string_view record, char separator) {
  // Cells are short and of irregular length, so a branch on each byte would often be mispredicted.
  if (ends_.size() <= record.size()) ends_.resize(record.size() + 1);
  std::size_t* const ends = ends_.data();
  std::size_t count = 0;
  for (std::size_t i = 0; i < record.size(); ++i) {
    ends[count] = i;
    count += static_cast<std::size_t>(record[i] == separator);
  }
  ends[count++] = record.size();

  cells_.resize(count);
  std::size_t begin = 0;
  for (std::size_t i = 0; i < count; ++i) {
    cells_[i] = trim({record.data() + begin, ends[i] - begin});
    begin = ends[i] + 1;
  }
}

bool Splitter::split_quoted(std::string_view record, char separator) {
  // Unquoting never lengthens a record, so the cells' views stay valid and the callback, which
  // must not throw through C, never allocates.
  unquoted_.clear();
  unquoted_.reserve(record.size());
  cells_.clear();
  cells_.reserve(static_cast<std::size_t>(std::count(record.begin(), record.end(), separator)) + 1);
  const auto add_cell = [](void* text, std::size_t size, void* context) {
    auto& self = *static_cast<Splitter*>(context);
    const std::size_t begin = self.unquoted_.size();
    self.unquoted_.append(std::string_view(static_cast<const char*>(text), size));
    self.cells_.push_back(trim(std::string_view(self.unquoted_).substr(begin)));
  };

  csv_parser parser{};
  csv_init(&parser, 0);
  csv_set_delim(&parser, static_cast<unsigned char>(separator));
  csv_set_blk_size(&parser, record.size() + 1);
  csv_set_term_func(&parser, [](unsigned char) { return 0; });
  const bool whole =
      csv_parse(&parser, record.data(), record.size(), add_cell, nullptr, this) == record.size();
  // libcsv reports an open quote only in strict mode, which would also refuse a cell like 5" disk.
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  const bool closed = whole && csv_fini(&parser, add_cell, nullptr, this) == 0;
  csv_free(&parser);
  if (!whole) throw std::bad_alloc();
  return closed;
}

}  // namespace gradsum::train
