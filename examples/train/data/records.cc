#include "examples/train/data/records.h"

#include <fmt/format.h>

#include <algorithm>

#include "examples/train/data/number.h"
#include "examples/train/data/text.h"

namespace gradsum::train {

RecordReader::RecordReader(const Source& source, const Syntax& syntax, Position begin,
                           std::int64_t stop)
    : source_(source), syntax_(syntax), position_(begin), stop_(stop) {}

void RecordReader::skip_line() {
  while (position_.offset < stop_) {
    if (unread().empty()) read_more();
    const std::string_view text =
        unread().substr(0, static_cast<std::size_t>(stop_ - position_.offset));
    const std::size_t found = text.find(syntax_.newline);
    const std::size_t taken = found == std::string_view::npos ? text.size() : found + 1;
    start_ += taken;
    position_.offset += static_cast<std::int64_t>(taken);
    if (found != std::string_view::npos) return;
  }
}

std::optional<Record> RecordReader::next() {
  while (position_.offset < stop_) {
    std::size_t size = find_line_end(0);
    std::int64_t lines = 1;
    for (bool open =
             has_quotes_ && splitter_.ends_in_quotes(unread().substr(0, size), syntax_.separator);
         open;) {
      if (position_.offset + static_cast<std::int64_t>(size) + 1 >= source_.size()) {
        source_.fail(position_.line, "a quote is never closed");
      }
      const std::size_t from = size + 1;
      size = find_line_end(from);
      const std::string_view line = unread().substr(from, size - from);
      open = std::count(line.begin(), line.end(), '"') % 2 == 0;
      ++lines;
    }

    Record record{.text = unread().substr(0, size), .line = position_.line};
    const std::size_t taken = std::min(size + 1, unread().size());
    start_ += taken;
    position_.offset += static_cast<std::int64_t>(taken);
    position_.line += lines;
    if (record.text.ends_with('\r')) record.text.remove_suffix(1);
    if (!is_empty(record.text)) return record;
  }
  return std::nullopt;
}

std::size_t RecordReader::find_line_end(std::size_t from) {
  for (std::size_t searched = from;;) {
    const std::size_t held = unread().size();
    const std::size_t found = std::min(unread().find(syntax_.newline, searched), held);
    if (found > record_bytes_max) {
      source_.fail(position_.line,
                   fmt::format("{} the limit of {} MiB",
                               from == 0 ? "the line is over" : "a quote is still open at",
                               record_bytes_max >> 20));
    }
    if (found < held || position_.offset + std::ssize(unread()) == source_.size()) return found;
    read_more();
    searched = held;
  }
}

void RecordReader::read_more() {
  buffer_.erase(0, start_);
  start_ = 0;
  const std::int64_t held = std::ssize(buffer_);
  const std::int64_t offset = position_.offset + held;
  // A little past `stop`, for the last record, and ever more while that goes on.
  const std::int64_t wanted =
      std::min<std::int64_t>(std::max(stop_ - offset, held) + 1024, 256 << 10);
  buffer_.resize(static_cast<std::size_t>(held + std::min(wanted, source_.size() - offset)));
  source_.read(offset, std::span(buffer_).subspan(static_cast<std::size_t>(held)));
  has_quotes_ = buffer_.find('"') != std::string::npos;
}

bool RecordReader::is_empty(std::string_view text) const {
  if (!text.empty() && is_digit(text.front()) && syntax_.separator.size() == 1) return false;
  if (syntax_.comments && trim(text).starts_with('#')) return true;
  if (syntax_.empty_rows && text.find(syntax_.separator) != std::string_view::npos) return false;
  // The last byte of an empty row may be the end-of-file mark of DOS programs.
  return std::all_of(text.begin(), text.end(), [&](char c) {
    return is_space(c) || c == '"' || c == '\x1a' ||
           std::find(syntax_.separator.begin(), syntax_.separator.end(), c) !=
               syntax_.separator.end();
  });
}

}  // namespace gradsum::train
