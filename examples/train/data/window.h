#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>

#include "examples/train/data/example_cache.h"
#include "examples/train/data/parser.h"
#include "examples/train/data/row_store.h"

namespace gradsum::train {

/// The rows that a worker holds at a time. They are read when they are first needed, so that this
/// falls to the thread that parses them. Threads may share it.
class Window {
 public:
  /// The first rows are parsed once and for all, as far as `cache_bytes` hold their examples.
  Window(const Parser& parser, std::function<RowStore()> read, std::int64_t cache_bytes);

  /// Appends the examples of these rows.
  void parse(std::span<const std::uint32_t> rows, Batch& batch);

 private:
  void load();
  void prefetch(std::uint32_t row) const;

  const Parser& parser_;
  std::mutex loading_;
  /// Empty once it has been called.
  std::function<RowStore()> read_;
  std::int64_t cache_bytes_;
  RowStore text_;
  ExampleCache parsed_;
};

}  // namespace gradsum::train
