#include "examples/train/data/head.h"

#include <gradsum/core/error.h>

#include <algorithm>
#include <exception>

namespace gradsum::train {
namespace {

constexpr std::size_t head_rows = 100;
constexpr std::int64_t head_bytes = 1 << 20;

void read_rows(const Source& source, Position begin, Head& head) {
  RecordReader reader(source, head.syntax, begin, source.size());
  Splitter splitter;
  for (std::int64_t bytes = 0; head.rows.size() < head_rows && bytes < head_bytes;) {
    const Position before = reader.position();
    const auto record = reader.next();
    if (!record) return;
    const Cells cells = splitter.split(record->text, head.syntax.separator);
    head.rows.push_back(
        {.cells = {cells.begin(), cells.end()},
         .begin = before,
         .end = reader.position(),
         .spaced = record->text.find(head.syntax.separator + " ") != std::string_view::npos});
    bytes += static_cast<std::int64_t>(record->text.size());
  }
}

}  // namespace

std::vector<Head> read_heads(const Source& source, const std::string& separator) {
  const std::string top = source.top(64 << 10);
  if (top.find('\0') != std::string::npos) {
    source.fail("is not UTF-8 text; save it as that, plain or compressed with gzip or zstd");
  }
  const Position begin{.offset = top.starts_with("\xef\xbb\xbf") ? 3 : 0};
  const bool returns_only =
      trim(top).find('\n') == std::string::npos && trim(top).find('\r') != std::string::npos;

  std::vector<std::string> separators = {"::", "\t", ";", ",", "|", " "};
  if (!separator.empty()) separators = {separator};
  std::vector<Head> heads;
  std::exception_ptr failure;
  for (const std::string& candidate : separators) {
    Head head{.syntax = {.newline = returns_only ? '\r' : '\n', .separator = candidate},
              .rows = {}};
    try {
      read_rows(source, begin, head);
    } catch (const Error&) {
      // A wrong separator can make a quote look open. With the right one, the error comes again
      // when the rows are counted.
      failure = std::current_exception();
    }
    if (!head.rows.empty()) heads.push_back(std::move(head));
  }
  if (heads.empty() && failure) std::rethrow_exception(failure);
  if (heads.empty()) source.fail("has no rows");
  return heads;
}

}  // namespace gradsum::train
