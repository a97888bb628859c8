#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "examples/train/data/row.h"

namespace gradsum::train {

/// Copies of rows, packed into one buffer.
class RowStore {
 public:
  /// The memory that `rows` rows with `text_bytes` of text between them take.
  static std::int64_t bytes_for(std::int64_t rows, std::int64_t text_bytes) {
    return text_bytes + rows * std::int64_t{sizeof(Entry)};
  }

  std::size_t size() const { return entries_.size(); }
  std::int64_t bytes() const { return bytes_for(std::ssize(entries_), std::ssize(text_)); }

  /// The text lasts until the store changes.
  Row operator[](std::size_t index) const {
    const Entry& entry = entries_[index];
    return {.text = {text_.data() + entry.offset, entry.size},
            .layout = entry.layout,
            .line = entry.line};
  }

  void prefetch_entry(std::size_t index) const { __builtin_prefetch(&entries_[index]); }

  void add(const Row& row) {
    entries_.push_back(
        {.offset = text_.size(), .size = row.text.size(), .layout = row.layout, .line = row.line});
    text_.append(row.text);
  }

  void reserve(std::size_t rows, std::size_t text_bytes) {
    entries_.reserve(rows);
    text_.reserve(text_bytes);
    // Rows are read in any order, and on small pages each would also miss the address cache.
    constexpr std::size_t page_bytes = 2 << 20;
    void* first = text_.data();
    if (std::align(page_bytes, page_bytes, first, text_bytes) != nullptr) {
      madvise(first, text_bytes / page_bytes * page_bytes, MADV_HUGEPAGE);
    }
  }

 private:
  struct Entry {
    std::size_t offset;
    std::size_t size;
    const Layout* layout;
    std::int64_t line;
  };

  std::vector<Entry> entries_;
  std::string text_;
};

}  // namespace gradsum::train
