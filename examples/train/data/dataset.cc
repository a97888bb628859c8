#include "examples/train/data/dataset.h"

#include <algorithm>

namespace gradsum::train {

Dataset::Dataset(std::vector<Layout> layouts, const RowVisitor& visit)
    : layouts_(std::move(layouts)) {
  for (const Layout& layout : layouts_) bytes_ += layout.source.size();
  // Small chunks mix a sorted file well; a bounded number keeps the index small.
  const std::int64_t chunk_bytes = std::max<std::int64_t>(32 << 10, bytes_ >> 18);

  for (const Layout& layout : layouts_) {
    RecordReader reader(layout.source, layout.syntax, layout.begin, layout.source.size());
    Position begin = layout.begin;
    while (const auto record = reader.next()) {
      if (chunks_.empty() || chunks_.back().layout != &layout ||
          begin.offset - chunks_.back().begin.offset >= chunk_bytes) {
        chunks_.push_back(
            {.layout = &layout, .begin = begin, .end = 0, .first_row = rows_, .rows = 0});
      }
      begin = reader.position();
      chunks_.back().end = begin.offset;
      ++chunks_.back().rows;
      if (visit) visit({.text = record->text, .layout = &layout, .line = record->line}, rows_);
      ++rows_;
    }
  }
  if (rows_ == 0) layouts_.at(0).source.fail("has no rows");
}

void Dataset::read_chunk(std::size_t index, const RowVisitor& visit) const {
  const Chunk& chunk = chunks_.at(index);
  const Layout& layout = *chunk.layout;
  RecordReader reader(layout.source, layout.syntax, chunk.begin, chunk.end);
  std::int64_t rows = 0;
  while (const auto record = reader.next()) {
    visit({.text = record->text, .layout = &layout, .line = record->line},
          chunk.first_row + rows++);
  }
  if (rows != chunk.rows) layout.source.fail("changed while it was being read");
}

}  // namespace gradsum::train
