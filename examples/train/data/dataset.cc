#include "examples/train/data/dataset.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <algorithm>
#include <set>

#include "examples/train/data/gather.h"
#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

/// Bytes of a file. Its rows are those that start in it.
struct Stretch {
  std::size_t file = 0;
  std::int64_t begin = 0;
  std::int64_t stop = 0;
};

/// What a stretch holds. Lines count from its first.
struct Scan {
  /// The offset of its first line, or -1 if it could not be read.
  std::int64_t begin = -1;
  Position end{};
  std::int64_t rows = 0;
  std::uint64_t hash = 0;
  std::int64_t first_joined_line = -1;
  std::int64_t first_empty_line = -1;
};

/// Whether a quoted cell joins lines that each have enough cells to be a row.
bool joins_rows(std::string_view text, const Layout& layout) {
  const Syntax& syntax = layout.syntax;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find(syntax.newline));
    const auto cells = static_cast<std::size_t>(1 + std::ranges::count(line, syntax.separator[0]));
    if (cells < layout.cell_count) return false;
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return true;
}

Scan scan_rest(RecordReader& reader, const Layout& layout) {
  const auto is_filler = [&](char c) {
    return is_space(c) || c == '"' || c == layout.syntax.separator[0];
  };
  const Position begin = reader.position();
  Scan scan{.begin = begin.offset};
  while (const auto record = reader.next()) {
    ++scan.rows;
    scan.hash = hash_number(scan.hash, hash_text(0, record->text));
    const bool joined = reader.position().line > record->line + 1;
    if (scan.first_joined_line < 0 && joined && joins_rows(record->text, layout)) {
      scan.first_joined_line = record->line - begin.line;
    }
    if (scan.first_empty_line < 0 && layout.syntax.empty_rows &&
        std::ranges::all_of(record->text, is_filler)) {
      scan.first_empty_line = record->line - begin.line;
    }
  }
  scan.end = {.offset = reader.position().offset, .line = reader.position().line - begin.line};
  return scan;
}

/// Takes the stretch's first line for the start of a row. That is wrong inside a quoted cell, which
/// only the stretches before it can tell.
Scan scan_ahead(const Stretch& stretch, const Layout& layout) {
  const bool first = stretch.begin == layout.begin.offset;
  RecordReader reader(layout.source, layout.syntax, {.offset = stretch.begin - (first ? 0 : 1)},
                      stretch.stop);
  try {
    if (!first) reader.skip_line();
    return scan_rest(reader, layout);
  } catch (const Error&) {
    // If the fault is real, it comes again where the line's number is known.
    return {};
  }
}

/// Calls `task` on the worker's threads for each number in its share of `count`, and returns the
/// results in order.
template <class Task>
auto map_own_share(Worker& worker, std::size_t count, const Task& task) {
  const std::size_t first = share_begin(count, worker.rank(), worker.size());
  std::vector<decltype(task(first))> results(share_begin(count, worker.rank() + 1, worker.size()) -
                                             first);
  worker.pool().run(std::ssize(results), [&](std::int64_t i) {
    results[static_cast<std::size_t>(i)] = task(first + static_cast<std::size_t>(i));
  });
  return results;
}

/// Precedes a row's text on its way to the other workers.
struct RowHead {
  std::size_t file;
  std::int64_t line;
  std::size_t size;
};

}  // namespace

std::uint64_t hash_layout(std::uint64_t hash, const Layout& layout) {
  for (const std::size_t cell : layout.feature_cells) hash = hash_number(hash, cell);
  hash = hash_number(hash, layout.label_cell.value_or(0));
  // The size decides the chunks, and so the order of the rows.
  return hash_number(hash, static_cast<std::uint64_t>(layout.source.size()));
}

Dataset::Dataset(Worker& worker, std::vector<Layout> layouts) : layouts_(std::move(layouts)) {
  for (const Layout& layout : layouts_) {
    bytes_ += layout.source.size();
    fingerprint_ = hash_layout(fingerprint_, layout);
  }
  if (std::ranges::count(gather_all(worker, std::vector{fingerprint_}), fingerprint_) <
      worker.size()) {
    layouts_.at(0).source.fail(
        "the workers do not see the same files, or one is still being written");
  }
  // Small chunks mix a sorted file well; a bounded number keeps the index small.
  const std::int64_t chunk_bytes = std::max<std::int64_t>(32 << 10, bytes_ >> 18);
  std::vector<Stretch> stretches;
  for (std::size_t file = 0; file < layouts_.size(); ++file) {
    const std::int64_t size = layouts_[file].source.size();
    for (std::int64_t begin = layouts_[file].begin.offset; begin < size; begin += chunk_bytes) {
      stretches.push_back(
          {.file = file, .begin = begin, .stop = std::min(begin + chunk_bytes, size)});
    }
  }
  const std::vector<Scan> scans =
      gather_all(worker, map_own_share(worker, stretches.size(), [&](std::size_t i) {
                   return scan_ahead(stretches[i], layouts_[stretches[i].file]);
                 }));

  std::set<std::pair<std::size_t, std::string_view>> noted;
  Position position;
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    const Stretch& stretch = stretches[i];
    const Layout& layout = layouts_[stretch.file];
    if (stretch.begin == layout.begin.offset) position = layout.begin;
    Scan scan = scans[i];
    if (scan.begin != position.offset) {
      RecordReader reader(layout.source, layout.syntax, position, stretch.stop);
      scan = scan_rest(reader, layout);
    }
    const auto note = [&](std::int64_t line, std::string_view cause) {
      if (line < 0 || !noted.emplace(stretch.file, cause).second) return;
      notices_.push_back(
          fmt::format("{}:{}: {}", layout.source.name(), position.line + line, cause));
    };
    note(scan.first_joined_line,
         "a quote joins lines that look like rows into one row; check for a stray quote");
    note(scan.first_empty_line, "every cell is empty; such rows get a prediction too");
    if (scan.rows > 0) {
      chunks_.push_back({.file = stretch.file,
                         .begin = position,
                         .end = scan.end.offset,
                         .first_row = rows_,
                         .rows = scan.rows});
    }
    rows_ += scan.rows;
    fingerprint_ = hash_number(fingerprint_, scan.hash);
    position = {.offset = scan.end.offset, .line = position.line + scan.end.line};
  }
  if (rows_ == 0) layouts_.at(0).source.fail("has no rows");
}

void Dataset::read_chunk(std::size_t index, const RowVisitor& visit) const {
  const Chunk& chunk = chunks_.at(index);
  const Layout& layout = layouts_[chunk.file];
  RecordReader reader(layout.source, layout.syntax, chunk.begin, chunk.end);
  for (std::int64_t row = 0; row <= chunk.rows; ++row) {
    const auto record = reader.next();
    if (record.has_value() != (row < chunk.rows))
      layout.source.fail("changed while it was being read");
    if (record)
      visit({.text = record->text, .layout = &layout, .line = record->line}, chunk.first_row + row);
  }
}

RowStore Dataset::gather(Worker& worker, const std::function<bool(std::int64_t)>& wanted,
                         const std::function<bool(const Row&)>& kept) const {
  const auto pack_chunk = [&](std::size_t index) {
    const Chunk& chunk = chunks_[index];
    std::string packed;
    std::int64_t first = chunk.first_row;
    while (first < chunk.first_row + chunk.rows && !wanted(first)) ++first;
    if (first == chunk.first_row + chunk.rows) return packed;
    read_chunk(index, [&](const Row& row, std::int64_t number) {
      if (number < first || !wanted(number) || (kept && !kept(row))) return;
      const RowHead head{.file = chunk.file, .line = row.line, .size = row.text.size()};
      packed.append(reinterpret_cast<const char*>(&head), sizeof head).append(row.text);
    });
    return packed;
  };
  std::vector<char> own;
  for (const std::string& packed : map_own_share(worker, chunks_.size(), pack_chunk)) {
    own.insert(own.end(), packed.begin(), packed.end());
  }
  const std::vector<char> all = gather_all(worker, std::move(own));
  RowStore rows;
  for (std::size_t at = 0; at < all.size();) {
    RowHead head{};
    std::memcpy(&head, &all[at], sizeof head);
    at += sizeof head;
    rows.add(
        {.text = {all.data() + at, head.size}, .layout = &layouts_[head.file], .line = head.line});
    at += head.size;
  }
  return rows;
}

}  // namespace gradsum::train
