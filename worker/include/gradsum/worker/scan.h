#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <utility>

namespace gradsum {

struct ScanOptions {
  /// The most rows in a batch. By default they take about 4 MiB, and never much more than 16.
  std::optional<std::int64_t> batch_rows{};
};

/// One pass over the ids that have a row, in batches and in no order:
///
///     for (const auto& [ids, rows] : table.scan()) ...
class Scan {
 public:
  struct Batch {
    /// int64 of shape (n), where n is at least 1. Both are on the host.
    Tensor ids;
    /// What a pull of them gives.
    Tensor rows;
  };

  class Iterator {
   public:
    const Batch& operator*() const { return batch_; }
    Iterator& operator++() { return *this = Iterator(*scan_); }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_.ids.defined(); }

   private:
    friend class Scan;
    explicit Iterator(Scan& scan) : scan_(&scan), batch_(scan.next().value_or(Batch())) {}

    Scan* scan_;
    Batch batch_;
  };

  /// Nothing at the end.
  std::optional<Batch> next() { return next_(); }
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Table;
  friend class TableReader;
  explicit Scan(std::function<std::optional<Batch>()> next) : next_(std::move(next)) {}

  std::function<std::optional<Batch>()> next_;
};

}  // namespace gradsum
