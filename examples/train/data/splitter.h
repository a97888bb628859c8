#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradsum::train {

using Cells = std::span<const std::string_view>;

/// Cuts records into trimmed cells. A separator of one byte follows CSV's quoting rules, except
/// " ", which stands for any run of spaces and tabs.
class Splitter {
 public:
  /// The cells last until the next call, and no longer than `record`.
  Cells split(std::string_view record, std::string_view separator);

  /// Whether `text` ends inside a quoted cell, so that its record goes on in the next line.
  bool ends_in_quotes(std::string_view text, std::string_view separator);

 private:
  /// It trims nothing.
  std::span<std::string_view> split_plain(std::string_view record, char separator);
  /// False if a quote is left open.
  bool split_quoted(std::string_view record, char separator);

  std::vector<std::string_view> cells_;
  std::string unquoted_;
};

}  // namespace gradsum::train
