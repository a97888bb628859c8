#include "examples/train/data/splitter.h"

#include <csv.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <new>

#include "examples/train/data/text.h"

namespace gradsum::train {
namespace {

bool uses_quotes(std::string_view text, std::string_view separator) {
  return separator.size() == 1 && separator != " " && text.find('"') != std::string_view::npos;
}

/// Whether it has no quote, and nothing that a cell could be trimmed of. Compilers vectorise this.
bool is_bare(std::string_view record, char separator) {
  std::uint8_t odd = 0;
  for (const char c : record)
    odd |= static_cast<std::uint8_t>(static_cast<signed char>(c) <= '"') &
           static_cast<std::uint8_t>(c != separator);
  return odd == 0;
}

/// Bit i is set where text[i] is `wanted`, for up to 64 bytes, compared eight at a time.
std::uint64_t find_all(std::string_view text, char wanted) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t ones = 0x0101010101010101;
  constexpr std::uint64_t low_bits = 0x7f * ones;
  constexpr std::uint64_t gather_high_bits = 0x0002040810204081;
  std::uint64_t hits = 0;
  std::size_t i = 0;
  for (; i + 8 <= text.size(); i += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &text[i], sizeof word);
    word ^= ones * static_cast<unsigned char>(wanted);
    const std::uint64_t zero_bytes = ~(((word & low_bits) + low_bits) | word | low_bits);
    hits |= (zero_bytes * gather_high_bits >> 56) << i;
  }
  for (; i < text.size(); ++i) hits |= std::uint64_t{text[i] == wanted} << i;
  return hits;
}

}  // namespace

Cells Splitter::split(std::string_view record, std::string_view separator) {
  if (separator.size() == 1 && separator != " " && is_bare(record, separator.front())) {
    return split_plain(record, separator.front());
  }
  if (uses_quotes(record, separator)) {
    split_quoted(record, separator.front());
    // A cell whose quote never closes is left out, but every record has a first cell.
    if (cells_.empty()) cells_.push_back(record);
  } else if (separator == " ") {
    cells_.clear();
    for (auto word = take_word(record); !word.empty(); word = take_word(record)) {
      cells_.push_back(word);
    }
  } else if (separator.size() == 1) {
    const std::span cells = split_plain(record, separator.front());
    std::ranges::transform(cells, cells.begin(), trim);
    return cells;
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

std::span<std::string_view> Splitter::split_plain(std::string_view record, char separator) {
  // Cells are short and of irregular length, so a search for each would often be mispredicted.
  std::size_t count = 0;
  std::size_t begin = 0;
  for (std::size_t block = 0; block <= record.size(); block += 64) {
    if (cells_.size() <= count + 64) cells_.resize(2 * count + 65);
    std::string_view* cells = cells_.data();
    for (auto hits = find_all(record.substr(block, 64), separator); hits != 0; hits &= hits - 1) {
      const std::size_t end = block + static_cast<std::size_t>(std::countr_zero(hits));
      cells[count++] = {record.data() + begin, end - begin};
      begin = end + 1;
    }
  }
  cells_[count++] = record.substr(begin);
  return std::span(cells_).first(count);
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
